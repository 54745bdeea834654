import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Problem } from "../../../core/src/index.js";
import { findPluginFile, readText } from "./folder.js";

/** What stands for a Python function of this name. */
const PORTS = {
  reward: (name: string) => `\
  import { type Episode, reward } from "espalier-rl";
  @reward("${name}") // or @reward("${name}", { precondition: true })
  export class Ported {
    score({ text, messages, task }: Episode): number { // text is get_response(messages)
      return text.includes(String(task.metadata.expected_answer)) ? 1 : 0; // task.metadata is args.metadata
    }
  }`,
  tool: (name: string) => `\
  import { tool } from "espalier-rl";
  import { z } from "zod";
  @tool("${name}", { description: "The docstring", parameters: z.object({ query: z.string() }) })
  export class Ported {
    async call({ query }: { query: string }) {
      return \`The result for \${query}\`;
    }
  }`,
};

/** How to port `rewards.py` or `tools.py`, if the project has that and nothing in its place. */
export async function portingAdvice(dir: string, kind: keyof typeof PORTS): Promise<Problem | undefined> {
  const file = join(dir, `${kind}s.py`);
  if (!existsSync(file) || findPluginFile(dir, `${kind}s`)) return undefined;
  const decorated = new RegExp(String.raw`^@${kind}\b[^]{0,500}?^(?:async +)?def +(\w+)`, "gm");
  const names = [...(await readText(file)).matchAll(decorated)].map(([, name]) => name);
  const which = names.length > 0 ? ` (${names.join(", ")})` : "";
  const text =
    `Espalier runs no Python. Port it to ${kind}s.ts, with a class of the same name for each @${kind} ` +
    `function${which}:\n${PORTS[kind](names[0] ?? "name")}\n` +
    `For a whole example, run: espalier init --template tutorial-${kind} example`;
  return { file, text };
}
