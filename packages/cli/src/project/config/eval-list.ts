import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { count, nonNegative, text } from "../../../../core/src/host.js";
import { didYouMean, fieldsOf } from "./settings.js";
import type { Reading } from "./shorthands.js";
import { isBlank, readValue } from "./values.js";
import type { Report, Tree } from "./yaml-tree.js";

const KS = [1, 4, 8] as const;
const pass = (k: number) => z.boolean({ error: "must be true or false" }).describe(`Report pass@${k}`);
const temperature = nonNegative.describe("Accepted and unused: evals sample as the run does");

/** An item of `evals`. */
export const evalItem = z
  .strictObject({
    eval_id: text().describe("Names evals/<id>.jsonl in the project"),
    path: text().describe("In place of eval_id: any file, folder or Hub id"),
    split: text().describe("Which of its rows to use"),
    name: text().describe("Its name in the metrics; by default the id or the file's name"),
    step: count().describe("Evaluate every Nth step; by default as trainer.eval_step says"),
    pass1: pass(1),
    pass4: pass(4),
    pass8: pass(8),
    pass_at_k: z
      .array(count(), { error: "must be a list of whole numbers" })
      .describe("Any other values of k"),
    n_samples: count().describe("Episodes per task; by default the largest k"),
    pass1_temp: temperature,
    pass4_temp: temperature,
    pass8_temp: temperature,
  })
  .partial();

/** Reads the `evals` list into the option of that name. */
export function readEvals({ settings, draft, report, warn }: Reading, dir: string): void {
  const setting = settings.get("evals");
  if (!setting) return;
  const { tree } = setting;
  const sets = (tree.kind === "list" ? tree.items : [tree]).flatMap((node) => {
    const item = readItem(node, report);
    if (!item) return [];
    if (KS.some((k) => item[`pass${k}_temp`] !== undefined)) {
      warn("The temperatures in evals are not used: an eval samples as the run does.");
    }
    const path = item.path ?? join(dir, "evals", `${item.eval_id}.jsonl`);
    if (item.path === undefined && !existsSync(path)) {
      report(node.line, `There is no evals/${item.eval_id}.jsonl. Put this eval's rows in that file.`);
      return [];
    }
    const passAtK = [...new Set([...KS.filter((k) => item[`pass${k}`]), ...(item.pass_at_k ?? [])])];
    const { name = item.eval_id, split, step: interval, n_samples: nSamples } = item;
    return { name, path, split, interval, passAtK, nSamples };
  });
  if (sets.length > 0) draft.set("evals", sets, setting);
}

function readItem(node: Tree, report: Report): z.output<typeof evalItem> | undefined {
  const shape = new Map<string, z.ZodType>(Object.entries(evalItem.shape));
  const values: Record<string, unknown> = {};
  const fields = [...fieldsOf(node, "An item of evals", report)].filter(([, tree]) => !isBlank(tree));
  for (const [field, tree] of fields) {
    const schema = shape.get(field);
    if (schema) values[field] = readValue(`evals.${field}`, tree, { schema }, report);
    else report(tree.line, `Unknown key ${field} in evals.${didYouMean(field, [...shape.keys()])}`);
  }
  if (node.kind === "map" && "eval_id" in values === "path" in values) {
    report(node.line, "An item of evals needs an eval_id or a path, and not both.");
    return undefined;
  }
  return (values.eval_id ?? values.path) === undefined ? undefined : evalItem.parse(values);
}
