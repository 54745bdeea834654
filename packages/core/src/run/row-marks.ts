import { readFileSync } from "node:fs";
import { join } from "node:path";
import { writeAtomically } from "../atomic-file.js";
import { firstAtLeast } from "../data/column.js";
import { describeTask, originOf } from "../data/origin.js";
import { taskAt } from "../data/task-list.js";
import type { StoredTasks } from "../data/task-store.js";
import { LineRanges } from "../problems/line-ranges.js";

/** Little-endian 32-bit numbers: for the data set and then `valPath`, a count and a checksum for each row. */
const FILE = "rows.bin";

/** The rows that a run reads from its paths. */
export interface MarkedRows {
  readonly dataset: StoredTasks;
  readonly valRows?: StoredTasks;
}

/** Stores 4 bytes a row in a run's folder, from which a later change to the data can be described. */
export async function saveRowMarks(runPath: string, { dataset, valRows }: MarkedRows): Promise<void> {
  const sections = [dataset.marks, valRows?.marks ?? new Float64Array()].map((marks) => {
    const bytes = Buffer.alloc(4 * (1 + marks.length));
    bytes.writeUInt32LE(marks.length);
    for (let row = 0; row < marks.length; row++) bytes.writeUInt32LE(marks[row], 4 * (1 + row));
    return bytes;
  });
  await writeAtomically(join(runPath, FILE), sections);
}

/** Says how rows whose digest has changed differ from a run's. Nothing, if the run has no record of them. */
export function describeRowChanges(
  runPath: string,
  which: "dataset" | "validation",
  data: MarkedRows,
): string | undefined {
  const tasks = which === "dataset" ? data.dataset : data.valRows;
  const before = readMarks(runPath)?.[which === "dataset" ? 0 : 1];
  if (!tasks || !before?.length) return undefined;
  const now = tasks.marks;
  const size =
    before.length === now.length
      ? `there are still ${rows(now.length)}`
      : `${rows(before.length)} became ${now.length.toLocaleString("en")}`;

  // Setting the common start and end aside puts the blame on the right one of several equal rows.
  const shortest = Math.min(before.length, now.length);
  let [start, end] = [0, 0];
  while (start < shortest && before[start] === now[start]) start++;
  while (start + end < shortest && before.at(-1 - end) === now.at(-1 - end)) end++;
  const [old, current] = [before.subarray(start, before.length - end), now.subarray(start, now.length - end)];
  if (old.length + current.length === 0) return `${size}, but with other ids`;

  const [added, gone] = [unmatched(current, old), unmatched(old, current)];
  const placeOf = (row: number) => originOf(taskAt(tasks, start + row)) ?? { file: "", line: 0 };
  const lines = new LineRanges();
  for (const row of added) {
    if (lines.isFull) break;
    const { file, line } = placeOf(row);
    lines.add(file, line);
  }
  const oldRows = new LineRanges();
  for (const row of gone) oldRows.add("", start + row + 1);
  const are = (count: number) => `${rows(count)} ${count === 1 ? "is" : "are"}`;
  const isEdit = added.length === gone.length && added.every((row, index) => row === gone[index]);
  if (isEdit && added.length === 0) {
    return `${size}, but in another order from ${describeTask(taskAt(tasks, start))} on`;
  }
  if (isEdit) return `${size}, and ${are(added.length)} changed (${lines})`;
  const verb = (plain: string) => (added.length > 0 && gone.length > 0 ? `${plain} or changed` : plain);
  const changes = [
    ...(added.length > 0 ? [`${are(added.length)} ${verb("new")} (${lines})`] : []),
    ...(gone.length > 0 ? [`${are(gone.length)} ${verb("gone")} (once row ${oldRows})`] : []),
  ];
  return `${size}, and ${changes.join(" and ")}`;
}

/** The places in `marks` of those that `others` has no partner for. Each of the others serves once. */
function unmatched(marks: Float64Array, others: Float64Array): Uint32Array {
  const sorted = others.slice().sort();
  const taken = new Uint32Array(sorted.length + 1);
  const places = new Uint32Array(marks.length);
  let count = 0;
  for (let place = 0; place < marks.length; place++) {
    const first = firstAtLeast(sorted, marks[place]);
    if (sorted[first + taken[first]] === marks[place]) taken[first]++;
    else places[count++] = place;
  }
  return places.subarray(0, count);
}

/** The file only improves a message, so one that is missing or damaged is passed over. */
function readMarks(runPath: string): Float64Array[] | undefined {
  try {
    const bytes = readFileSync(join(runPath, FILE));
    let offset = 0;
    return [0, 1].map(() => {
      const [first, length] = [offset + 4, bytes.readUInt32LE(offset)];
      offset = first + 4 * length;
      if (offset > bytes.length) throw new RangeError(`${FILE} is cut short.`);
      return Float64Array.from({ length }, (_, row) => bytes.readUInt32LE(first + 4 * row));
    });
  } catch {
    return undefined;
  }
}

function rows(count: number): string {
  return `${count.toLocaleString("en")} ${count === 1 ? "row" : "rows"}`;
}
