import { loadProject } from "../../packages/cli/src/project/load.js";
import { describeProblem, ProblemsError } from "../../packages/core/src/problems/problems.js";
import "../../packages/index.js";
import { userFolder } from "./user-folder.js";

type Files = Record<string, string | Uint8Array>;

/** Loads a project with this `config.yml`. `config` is its first model's. */
export async function loadedProject(yaml: string | Uint8Array, flags: object = {}, files: Files = {}) {
  const at = userFolder({ "config.yml": yaml, ...files });
  const warnings: string[] = [];
  const project = await loadProject(at(), flags, { onWarning: (text) => warnings.push(text) });
  return { at, project, warnings, config: { ...project.configs[0] } as Record<string, unknown> };
}

/** The problems of an error, with each file's name in place of its path. */
export function problemLines(error: unknown): string[] {
  if (!(error instanceof ProblemsError)) throw error;
  return error.problems.map((problem) =>
    describeProblem({ ...problem, file: problem.file?.split("/").pop() }),
  );
}

/** What is wrong with a project that has this `config.yml`. */
export function projectProblems(...args: Parameters<typeof loadedProject>): Promise<string[]> {
  return loadedProject(...args).then(() => [], problemLines);
}
