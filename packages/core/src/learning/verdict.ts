import { type Interval, TaskMean } from "../evals/interval.js";

/** The rewards of the live version and of the candidate, in one episode each on one task with one luck. */
export interface RewardPair {
  readonly live: number;
  readonly candidate: number;
}

/** What a gate found. An undecided candidate is trained further. */
export interface Comparison {
  readonly verdict: "passed" | "rejected" | "undecided";
  readonly episodes: number;
  readonly reward: number;
  readonly liveReward: number;
  /** The 95% interval of the candidate's gain over the live version. */
  readonly interval: Interval;
  /** What the promotions so far may have lost together, if this candidate goes live. */
  readonly lost: number;
}

/**
 * Compares a candidate with the live version. It passes if the least that it gains, less what earlier
 * promotions may have `lost`, is above `-tolerance`. So the tolerance is a budget, which only gains refill.
 */
export function compare(pairs: readonly RewardPair[], tolerance: number, lost: number): Comparison {
  const interval = gainInterval(pairs.map(({ live, candidate }) => candidate - live));
  const [least, most] = interval;
  const allowance = Math.max(0, tolerance - lost);
  const meanOf = (side: keyof RewardPair) => pairs.reduce((sum, pair) => sum + pair[side], 0) / pairs.length;
  return {
    verdict: least > -allowance ? "passed" : most < 0 ? "rejected" : "undecided",
    episodes: pairs.length,
    reward: meanOf("candidate"),
    liveReward: meanOf("live"),
    interval,
    lost: Math.max(0, lost - least),
  };
}

/** A comparison in a few words, for the log. */
export function describeComparison({ verdict, reward, liveReward, interval }: Comparison): string {
  const [own, live, least, most] = [reward, liveReward, ...interval].map((value) => value.toFixed(3));
  return `${verdict}, reward ${own} against ${live} (gain ${least} to ${most})`;
}

/**
 * With the same luck most pairs tie, and Student's interval would trust the few that do not. So the largest
 * difference is added once each way, much as Agresti and Min (2005, doi:10.1002/sim.1781) do for
 * paired shares.
 */
function gainInterval(gains: readonly number[]): Interval {
  const largest = gains.reduce((most, gain) => Math.max(most, Math.abs(gain)), 0);
  if (largest === 0) return [0, 0];
  const mean = new TaskMean();
  for (const gain of [...gains, largest, -largest]) mean.add([gain]);
  return mean.interval() ?? [-largest, largest];
}
