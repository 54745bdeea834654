import { Means } from "../../../core/src/host.js";
import type { Findings, Flag, Listed, Place } from "../../wire/episodes.js";

const TREND_POINTS = 120;
const MOST_DISTINCT_REWARDS = 512;
/** An agent that makes up `info` keys would otherwise grow the tally without end. */
const MOST_MEASURES = 64;

/** Sums up the episodes of a search, in memory that does not grow with their number. */
export class Tally {
  private readonly means = new Means();
  private readonly measureNames = new Set<string>();
  private readonly flags: Partial<Record<Flag, number>> = {};
  private readonly damaged: { count: number; first?: Place } = { count: 0 };
  private rewards = new Map<number, number>();
  /** Rewards are rounded to a multiple of this, once there are too many to count each. */
  private rewardGrain = 0;
  private readonly points: readonly Point[];
  private readonly pointsByStep = new Map<number, Point>();

  /** `steps` are in order. */
  constructor(steps: readonly number[]) {
    const count = Math.min(steps.length, TREND_POINTS);
    const edge = (i: number) => Math.floor((i * steps.length) / count);
    this.points = Array.from({ length: count }, (_, i): Point => {
      const own = steps.slice(edge(i), edge(i + 1));
      const point = { from: own[0], to: own[own.length - 1], scanned: 0, matched: 0, sum: 0, rewarded: 0 };
      for (const step of own) this.pointsByStep.set(step, point);
      return point;
    });
  }

  addDamaged(place: Place): void {
    this.damaged.count++;
    this.damaged.first ??= place;
  }

  /** Counts an episode of a step. `match` is given if it fits the query. */
  add(step: number, match?: Listed): void {
    const point = this.pointsByStep.get(step) as Point;
    point.scanned++;
    if (!match) return;
    point.matched++;
    for (const flag of match.flags) this.flags[flag] = (this.flags[flag] ?? 0) + 1;
    for (const name in match.measures) {
      if (this.measureNames.size < MOST_MEASURES || !name.startsWith("info.")) this.measureNames.add(name);
      if (this.measureNames.has(name)) this.means.add(name, match.measures[name]);
    }
    const { reward } = match.measures;
    if (reward === undefined) return;
    point.sum += reward;
    point.rewarded++;
    this.countReward(reward, 1);
    if (this.rewards.size > MOST_DISTINCT_REWARDS) this.coarsenRewards();
  }

  summary(): Pick<Findings, "scanned" | "matched" | "means" | "flags" | "rewards" | "trend" | "damaged"> {
    const total = (key: "scanned" | "matched") => this.points.reduce((sum, point) => sum + point[key], 0);
    return {
      scanned: total("scanned"),
      matched: total("matched"),
      means: this.means.byName(),
      flags: { ...this.flags },
      rewards: [...this.rewards].sort(([a], [b]) => a - b),
      trend: this.points.map(({ sum, rewarded, ...point }) => ({
        ...point,
        reward: rewarded > 0 ? sum / rewarded : null,
      })),
      damaged: { ...this.damaged },
    };
  }

  private countReward(reward: number, count: number): void {
    const key = this.rewardGrain ? Math.round(reward / this.rewardGrain) * this.rewardGrain : reward;
    this.rewards.set(key, (this.rewards.get(key) ?? 0) + count);
  }

  private coarsenRewards(): void {
    const fine = this.rewards;
    this.rewardGrain = (Math.max(...fine.keys()) - Math.min(...fine.keys())) / (MOST_DISTINCT_REWARDS / 2);
    this.rewards = new Map();
    for (const [reward, count] of fine) this.countReward(reward, count);
  }
}

interface Point {
  readonly from: number;
  readonly to: number;
  scanned: number;
  matched: number;
  sum: number;
  rewarded: number;
}
