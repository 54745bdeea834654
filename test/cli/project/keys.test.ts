import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { z } from "zod";
import { evalItem } from "../../../packages/cli/src/project/config/eval-list.js";
import { configJsonSchema } from "../../../packages/cli/src/project/config/json-schema.js";
import {
  type ConfigKey,
  configKeys,
  nameOf,
  projectOptionGroups,
  sectionOf,
} from "../../../packages/cli/src/project/config/keys.js";
import { groupBy } from "../../../packages/core/src/group-by.js";
import { describeOptions, type OptionGroups, trainOptionGroups } from "../../../packages/core/src/host.js";
import { trainOptions } from "../../../packages/core/src/options/commands.js";
import "../../../packages/index.js";

const PAGE = fileURLToPath(new URL("../../../docs/config.md", import.meta.url));
const keys = configKeys();
const optionsOf = (groups: OptionGroups) => Object.values(groups).flatMap(describeOptions);

test("every flag has one key, and every key that is used has flags", () => {
  const options = optionsOf(trainOptionGroups());
  const names = options.map(({ key }) => key).sort();
  expect(names).toEqual(expect.arrayContaining([...Object.keys(trainOptions), "mcpUrl", "gspoClipEps"]));
  expect(keys.flatMap(({ option }) => option ?? []).sort()).toEqual(names);
  expect(optionsOf(projectOptionGroups()).map(({ flags }) => flags)).toEqual(
    options.map(({ flags }) => flags),
  );
  expect(new Set(keys.map(({ path }) => path)).size).toBe(keys.length);

  const flags = options.flatMap(({ flags }) => flags);
  for (const key of keys) expect(flags, key.path).toEqual(expect.arrayContaining([...key.flags]));
  expect(keys.filter(({ flags }) => flags.length === 0).map(({ path }) => path)).toEqual([
    ...["project_id", "dataset_id", "dataset_name", "organization_id", "trainer.max_billing"],
  ]);
});

test("a project needs no flag, and a flag can turn off each switch of the file", () => {
  const options = optionsOf(projectOptionGroups());
  expect(options.filter(({ required, value, negation }) => required || !(value || negation))).toEqual([]);
});

test("the JSON Schema takes what the reader takes, and refuses slips", () => {
  const schema = z.fromJSONSchema({ ...configJsonSchema() });
  const good = {
    model: { path: ["a/b", "tiny"], qlora_rank: 8 },
    data: { val_split: 0 },
    rollout: { mcp_url: "a.invalid", rewards: ["math"], reasoning_mode: null, thinking_mode: "easy" },
    // biome-ignore lint/suspicious/noTemplateCurlyInString: it is the config's variable
    trainer: { save_step: -1, seed: "${SEED}" },
    evals: [{ eval_id: "a", step: 1, pass4: true }],
    plugins: { math: { weight: 2 }, mine: { any: 1 } },
  };
  expect(schema.safeParse(good).error).toBeUndefined();
  const slips = [
    { data: { batchsize: 1 } },
    { data: { batch_size: 0 } },
    { dataset_type: "x" },
    { evals: [{ a: 1 }] },
  ];
  for (const slip of slips) expect(schema.safeParse(slip).success, JSON.stringify(slip)).toBe(false);
});

function row({ path, formerly, flags, fallback = "", help }: ConfigKey): string {
  const name = (of: string) => `\`${nameOf(of)}\``;
  const meaning = formerly ? `${help} (formerly ${name(formerly)})` : help;
  const cells = [name(path), flags.map((flag) => `\`${flag}\``).join(", "), fallback, meaning];
  return `| ${cells.map((cell) => cell.replace(/[|<]/g, "\\$&")).join(" | ")} |\n`;
}

test("the key tables in docs/config.md are current", async () => {
  const page = await readFile(PAGE, "utf8");
  const sections = groupBy(keys, ({ path }) => sectionOf(path) ?? "Top level");
  const head = "| Key | Flag | Default | Meaning |\n| --- | --- | --- | --- |\n";
  const tables = [...sections]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([title, own]) => `\n### ${title}\n\n${head}${own.map(row).join("")}`);
  const items = Object.entries(evalItem.shape).map(
    ([key, schema]) => `| \`${key}\` | ${schema.unwrap().description?.replaceAll("<", "\\<")} |\n`,
  );
  const evals = `\n### An item of evals\n\n| Key | Meaning |\n| --- | --- |\n${items.join("")}`;
  await expect(page.slice(0, page.indexOf("-->\n") + 4) + tables.join("") + evals).toMatchFileSnapshot(PAGE);
});
