import { inspect } from "node:util";
import { type EpisodeResult, turnIndicesOf } from "../episodes/result.js";
import { InputError } from "../errors.js";
import type { Algorithm, CreditSettings, StepBatch, StepContext } from "./algorithm.js";
import { creditTurns, type TurnAdvantages } from "./credit.js";
import { averageOf } from "./declared.js";
import {
  type FilteredGroup,
  filterMetrics,
  type KeptEpisode,
  keptEpisodes,
  sampleFiltered,
} from "./filters.js";
import { averageLoss, type TokenBatch } from "./token-batch.js";
import { turnReturns } from "./turn-returns.js";
import { warnIfOrderFollowsTiming } from "./turn-timing.js";
import type { Vec } from "./vec.js";

export { creditTokens, type TokenCredit, type Track, type TurnAdvantages } from "./credit.js";
export { type FilteredGroup, type KeptEpisode, keptEpisodes } from "./filters.js";
export { turnRewards } from "./turn-returns.js";

/**
 * The base of an algorithm that samples a group of episodes per task and weighs each token's loss by an
 * advantage. A subclass writes `tokenLoss`, and one of `advantages`, `turnAdvantages` and `creditGroups`.
 */
export abstract class PolicyGradient implements Algorithm {
  // These two are only declared, since a field here would hide a subclass's getter.
  /** How token losses become one number. The default is `"tokens"`. */
  declare readonly average?: Algorithm["average"];
  /** The models whose outputs it reads, besides the policy. */
  declare readonly needs?: Algorithm["needs"];
  #warnedOfTurnGamma = false;

  /**
   * One advantage per reward. It is called once for each role of a group, with the totals of the episodes
   * that are trained on, or under `turnGamma` with the returns of all the role's turns in them.
   */
  advantages?(rewards: number[]): readonly number[];

  /** One loss per token. */
  abstract tokenLoss(batch: TokenBatch): Vec;

  /** Samples, filters, and turns the episodes that are left into sequences. */
  async collect(context: StepContext): Promise<StepBatch> {
    const groups = await this.sampleGroups(context);
    const batch = await this.creditGroups(groups, context);
    const counts = filterMetrics(groups, context.tasks.length);
    return counts ? { ...batch, metrics: { ...counts, ...batch.metrics } } : batch;
  }

  /** Runs a group of episodes per task, and applies the filters in `context.settings`. */
  sampleGroups(context: StepContext): Promise<FilteredGroup[]> {
    return sampleFiltered(context);
  }

  /** Gives each loss token its advantage. By default, that of its turn. */
  creditGroups(groups: readonly FilteredGroup[], context: StepContext): StepBatch | Promise<StepBatch> {
    const { settings } = context;
    if (settings.turnGamma !== undefined) this.#checkTurnGamma(groups, context);
    const advantages = groups.flatMap((group) => checkedTurnAdvantages(this, keptEpisodes(group), settings));
    return creditTurns(groups, new Map(advantages), context);
  }

  /** For each of a group's kept episodes, the advantage of each turn. By default, from `advantages`. */
  turnAdvantages(group: readonly KeptEpisode[], settings?: CreditSettings): readonly TurnAdvantages[] {
    const gamma = settings?.turnGamma;
    const credit = group.map(({ turns }) => turns.map((): number | null => null));
    // Each role is compared only with itself, or the two sides of a zero-sum game would cancel.
    for (const role of new Set(group.flatMap((episode) => Object.keys(episode.roleRewards)))) {
      const entries = group.flatMap((episode, member) => {
        if (!Object.hasOwn(episode.roleRewards, role)) return [];
        const turns = turnIndicesOf(episode, role);
        if (gamma === undefined) return [{ member, turns, reward: episode.roleRewards[role] }];
        return turnReturns(episode, role, gamma).map((reward, k) => ({ member, turns: [turns[k]], reward }));
      });
      const rewards = entries.map(({ reward }) => reward);
      const advantages = checkedAdvantages(this, rewards, group[0].task.id);
      for (const [k, { member, turns }] of entries.entries()) {
        for (const turn of turns) credit[member][turn] = advantages[k];
      }
    }
    return credit;
  }

  /** `tokenLoss`, reduced as `average` says. */
  loss(batch: TokenBatch): Vec {
    if (!this.tokenLoss) throw new InputError(`${this.constructor.name} needs a tokenLoss method.`);
    return averageLoss(this.tokenLoss(batch), batch, averageOf(this));
  }

  #checkTurnGamma(groups: readonly FilteredGroup[], context: StepContext): void {
    // An override that takes no settings cannot know of the option.
    if (this.turnAdvantages.length >= 2) warnIfOrderFollowsTiming(groups, context);
    else if (!this.#warnedOfTurnGamma) {
      this.#warnedOfTurnGamma = true;
      context.warn(
        `--turn-gamma has no effect, as ${this.constructor.name}.turnAdvantages does not read it. Take ` +
          "settings as its second argument, or write advantages(rewards) in its place.",
      );
    }
  }
}

function checkedAdvantages(algorithm: PolicyGradient, rewards: number[], taskId: string): readonly number[] {
  const { name } = algorithm.constructor;
  if (!algorithm.advantages) throw new InputError(`${name} needs an advantages or a turnAdvantages method.`);
  if (rewards.length === 0) return [];
  const advantages = algorithm.advantages([...rewards]);
  if (isListOf(advantages, rewards.length, Number.isFinite)) return advantages;
  throw new InputError(
    `${name}.advantages returned ${show(advantages)} for the rewards ${show(rewards)} of task ${taskId}. ` +
      "It must return one finite number for each. The weights are unchanged.",
  );
}

function checkedTurnAdvantages(
  algorithm: PolicyGradient,
  kept: readonly KeptEpisode[],
  settings: CreditSettings,
): [EpisodeResult, TurnAdvantages][] {
  if (kept.length === 0) return [];
  // A copy, so that sorting it in place cannot change which episode an entry belongs to.
  const advantages = algorithm.turnAdvantages([...kept], settings);
  const fitsTurns = (turns: unknown, i: number) =>
    isListOf(turns, kept[i].turns.length, (value) => value === null || Number.isFinite(value));
  if (!isListOf(advantages, kept.length, fitsTurns)) {
    throw new InputError(
      `${algorithm.constructor.name}.turnAdvantages returned ${show(advantages)} for task ` +
        `${kept[0].task.id}. It must return, for each of its ${kept.length} episodes, one finite ` +
        "number or null per turn. The weights are unchanged.",
    );
  }
  return kept.map((episode, i) => [episode, advantages[i]]);
}

function isListOf(value: unknown, length: number, fits: (item: unknown, index: number) => boolean): boolean {
  return Array.isArray(value) && value.length === length && value.findIndex((v, i) => !fits(v, i)) < 0;
}

function show(value: unknown): string {
  return inspect(value, { breakLength: Infinity, compact: true, maxArrayLength: 8 });
}
