import { z } from "zod";

/** `--max-turns`, which the built-in agents share. Each has its own default. */
export const maxTurns = z
  .int()
  .min(1)
  .optional()
  .describe("The most replies in an episode (1; with --env, the environment's own limit or 20)")
  .meta({ flag: "max-turns", value: "N" });
