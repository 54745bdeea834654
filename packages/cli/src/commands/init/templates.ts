import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../installation.js";

/** What a new project can start from. Its files are those in `templates/<name>/`. */
export interface Template {
  readonly name: string;
  readonly summary: string;
  /** More files, by their name in the project, from elsewhere in the package. */
  readonly borrowed?: Readonly<Record<string, string>>;
}

/** Every template, in the order in which a newcomer might try them. */
export const TEMPLATES: readonly Template[] = [
  { name: "tutorial-reward", summary: "Start here: write a reward, and watch a model learn from it" },
  { name: "tutorial-tool", summary: "Write a tool, and teach a model to call it" },
  { name: "rl-single", summary: "Reinforcement learning on one reply: word problems" },
  { name: "rl-tools", summary: "Reinforcement learning with tools: a shop's prices and stock" },
  { name: "mcp", summary: "Reinforcement learning with the tools of an MCP server" },
  {
    name: "tictactoe",
    summary: "Reinforcement learning with an agent of your own: a game",
    borrowed: {
      "agent.ts": "examples/tictactoe/agent.ts",
      "game.ts": "examples/tictactoe/game.ts",
      "rewards.ts": "examples/tictactoe/reward.ts",
    },
  },
  {
    name: "vlm",
    summary: "Reinforcement learning on images: questions on bar charts",
    borrowed: { "agent.ts": "examples/chart-qa/agent.ts" },
  },
  { name: "sft", summary: "Supervised fine-tuning on conversations" },
  { name: "dpo", summary: "Preference tuning on chosen and rejected replies" },
  { name: "distill", summary: "On-policy distillation from a teacher model" },
];

/** The text of each of a template's files, by its name in the project. */
export async function templateFiles({ name, borrowed = {} }: Template): Promise<Map<string, string>> {
  const entries = await readdir(join(PACKAGE_ROOT, "templates", name), { withFileTypes: true });
  const own = entries
    .filter((entry) => entry.isFile() && !entry.name.startsWith("."))
    .map((entry) => [entry.name, join("templates", name, entry.name)]);
  const files = new Map<string, string>();
  for (const [file, source] of [...own, ...Object.entries(borrowed)]) {
    files.set(file, await readFile(join(PACKAGE_ROOT, source), "utf8"));
  }
  return files;
}
