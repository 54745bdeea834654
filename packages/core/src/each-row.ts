import { setImmediate as breathe } from "node:timers/promises";

const BREATH_MS = 4;

/** Does some work for each row, and lets other requests and episodes run every few milliseconds. */
export async function eachRow(rows: number, work: (row: number) => void): Promise<void> {
  let due = performance.now() + BREATH_MS;
  for (let row = 0; row < rows; row++) {
    work(row);
    if (performance.now() < due) continue;
    await breathe();
    due = performance.now() + BREATH_MS;
  }
}
