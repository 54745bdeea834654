import { href, navigate } from "../route.js";
import { cursorNow, setCursor } from "./cursor.js";
import { type Line, nearest, placeOf, readingOf, type StepRange, stepsOfAll } from "./series.js";
import { scaled, zoomTo } from "./zoom.js";

/** What the keys of one chart act on. */
interface KeyTarget {
  readonly chart: string;
  readonly lines: readonly Line[];
  readonly range: StepRange;
  readonly lastStep: number;
}

/** The episodes behind a point: an eval's own, or else the step's. */
export function episodesLink({ run, column }: Line, step: number): string {
  return href("episodes", { run: run.id, set: column.episodeSet, step });
}

/** Does what a key means in a chart. False if it means nothing there. */
export function pressKey({ key, shiftKey }: KeyboardEvent, target: KeyTarget): boolean {
  const { chart, lines, range, lastStep } = target;
  const steps = stepsOfAll(lines);
  const [first, last] = [placeOf(steps, range[0]), placeOf(steps, range[1] + 1) - 1];
  const cursor = cursorNow();
  const at = nearest(steps, cursor?.step ?? steps[Math.max(last, 0)]);
  const stride = shiftKey ? Math.max(Math.round((last - first) / 20), 1) : 1;
  const present = lines.filter((line) => readingOf(line, steps[at], 0));
  const chosen = Math.max(
    present.findIndex(({ run }) => run.id === cursor?.run),
    0,
  );
  const moveTo = (place: number, run = cursor?.run) => {
    const step = steps[Math.min(Math.max(place, 0), steps.length - 1)];
    setCursor({ chart, step, run, byKeyboard: true });
    // The view follows a cursor that leaves it, by half its length.
    const half = (range[1] - range[0]) / 2;
    if (step < range[0] || step > range[1]) zoomTo([step - half, step + half], lastStep);
  };
  const chooseRun = (by: number) => moveTo(at, present.at((chosen + by) % present.length)?.run.id);
  const zoom = (factor: number) => zoomTo(scaled(range, steps[at], factor), lastStep);
  const actions: Readonly<Record<string, () => void>> = {
    ArrowLeft: () => moveTo(at - stride),
    ArrowRight: () => moveTo(at + stride),
    Home: () => moveTo(first),
    End: () => moveTo(last),
    ...(present.length > 1 && { ArrowUp: () => chooseRun(-1), ArrowDown: () => chooseRun(1) }),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    "0": () => zoomTo([0, lastStep], lastStep),
    Enter: () => navigate(episodesLink(present[chosen], readingOf(present[chosen], steps[at], 0)?.step ?? 0)),
    Escape: () => setCursor(undefined),
  };
  if (!Object.hasOwn(actions, key)) return false;
  actions[key]();
  return true;
}
