import { hash } from "node:crypto";
import { z } from "zod";

/** The state of a running baseline, which is plain JSON: the latest episodes, oldest first. */
export const baselineSchema = z.array(z.tuple([z.string(), z.number()])).readonly();

/** For each episode, a digest of its id and the mean of its returns. It starts as `[]`. */
export type Baseline = z.output<typeof baselineSchema>;

/** An episode's return for each of the turns that are trained. There is at least one. */
interface EpisodeReturns {
  readonly id: string;
  readonly returns: readonly number[];
}

/** The advantages of a batch, and the baseline that follows it. */
export interface Advantages {
  /** For each episode, one for each return. */
  readonly advantages: readonly (readonly number[])[];
  readonly next: Baseline;
  readonly metrics: { baseline: number; rewardScale: number; clippedRewards: number };
}

/** Squares of sums of these are still finite. */
const LARGEST_REWARD = 1e100;
/** Up to a tenth of the rewards that differ from the median can be outliers without moving the bounds. */
const USUAL_QUANTILE = 0.9;
/** A spread this small beside the rewards is rounding, which is all that parts 0.1 + 0.2 from 0.3. */
const ROUNDING = 8 * Number.EPSILON;

/**
 * `A = (clip(R) - b) / s`, over the remembered episodes and the batch. `b` is the mean of the *other*
 * episodes, since one that held an episode's own reward would bias the gradient. That also gives the first
 * batch a baseline. `s` is the standard deviation of them all, which only scales the step.
 */
export function advantagesOver(
  baseline: Baseline,
  batch: readonly EpisodeReturns[],
  { baselineWindow, rewardClip }: { readonly baselineWindow: number; readonly rewardClip: number },
): Advantages {
  const returns = batch.map((episode) => episode.returns.map((value) => within(value, LARGEST_REWARD)));
  const own = batch.map(({ id }, i): [string, number] => [keyOf(id), mean(returns[i])]);
  const keys = new Set(own.map(([key]) => key));
  // An episode comes again in the next epoch, or when its feedback is replaced.
  const earlier = baseline.filter(([key]) => !keys.has(key));
  const values = [...earlier.map(([, value]) => [value]), ...returns];

  // Distances from the median are exactly 0 where rewards are equal, and lose nothing to a large offset.
  const median = quantile(values.flat(), 0.5);
  const distanceOf = (value: number) =>
    Math.abs(value - median) > ROUNDING * Math.abs(median) ? value - median : 0;
  const distances = values.map((each) => each.map(distanceOf));
  const usual = quantile(distances.flat().filter(Boolean).map(Math.abs), USUAL_QUANTILE);
  const bound = rewardClip > 0 ? rewardClip * usual : Infinity;
  const clipped = distances.map((each) => each.map((distance) => within(distance, bound)));

  const centre = mean(clipped.map(mean));
  const scale = Math.sqrt(mean(clipped.map((each) => mean(each.map((value) => (value - centre) ** 2)))));
  const others = clipped.length - 1;
  const advantages = clipped.slice(earlier.length).map((each) => {
    if (scale === 0 || others === 0) return each.map(() => 0);
    const ofOthers = (centre * clipped.length - mean(each)) / others;
    return each.map((value) => (value - ofOthers) / scale);
  });
  const outliers = distances.slice(earlier.length).filter((each) => each.some((x) => Math.abs(x) > bound));
  const all = [...earlier, ...own];
  return {
    advantages,
    next: all.slice(Math.max(0, all.length - baselineWindow)),
    metrics: { baseline: median + centre, rewardScale: scale, clippedRewards: outliers.length },
  };
}

/** A client chooses an episode's id, so it may be long, or say who the user is. */
function keyOf(id: string): string {
  return hash("sha256", id).slice(0, 16);
}

function within(value: number, bound: number): number {
  return Math.min(Math.max(value, -bound), bound);
}

/** The mean, or 0 if there are none. */
export function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / Math.max(1, values.length);
}

/** The lower of the two nearest values, so that one outlier among two is never it. 0 if there are none. */
function quantile(values: readonly number[], share: number): number {
  return Float64Array.from(values).sort()[Math.floor(share * (values.length - 1))] ?? 0;
}
