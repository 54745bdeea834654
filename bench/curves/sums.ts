import type { Episode } from "espalier-rl";

/** Half for ending on the right number, and up to half more for being brief about it. `trl_side.py` has its twin. */
export default function score({ text, task }: Episode<{ answer: number }>): number {
  if (text.match(/[0-9]+/g)?.at(-1) !== String(task.metadata.answer)) return 0;
  return 1 - Math.min([...text.trim()].length, 50) / 100;
}
