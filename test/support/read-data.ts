import { rowToTask } from "../../packages/core/src/data/row.js";
import { readSource, type SourceOptions, type SourceRow } from "../../packages/core/src/data/source.js";
import { describeProblem } from "../../packages/core/src/problems/problems.js";
import { userFolder } from "./user-folder.js";

/** All the rows at a path, with what was said about them. */
export async function readData(path: string, options: Partial<SourceOptions> = {}) {
  const rows: SourceRow[] = [];
  const problems: string[] = [];
  const warnings: string[] = [];
  const batches = readSource(path, {
    maxRowBytes: 2 ** 20,
    maxJsonDepth: 64,
    onProblem: (problem) => problems.push(describeProblem(problem)),
    onWarning: (text) => warnings.push(text),
    ...options,
  });
  for await (const batch of batches) rows.push(...batch);
  return {
    fields: rows.map(({ fields }) => fields),
    lines: rows.map(({ line }) => line),
    tasks: () => rows.map(({ fields, file, line }, index) => rowToTask(fields, index, `${file}:${line}`)),
    problems,
    warnings,
  };
}

/** The same for a file with this name and content. */
export function readContent(
  name: string,
  content: string | Uint8Array,
  options: Partial<SourceOptions> = {},
) {
  return readData(userFolder({ [name]: content })(name), options);
}
