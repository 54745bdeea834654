import type { EpisodeResult } from "../episodes/index.js";
import { messageOf } from "../errors.js";
import { DIVERGED } from "../from-traffic/choose.js";
import { commonest, groupBy } from "../group-by.js";
import type { Algorithm } from "../loss/algorithm.js";
import { droppedCounts, type StepReport } from "../metrics/step-report.js";
import type { TrainOptions } from "../options/commands.js";

/** From this share of a step's episodes on, errors are taken for a fault of the setup, not for bad luck. */
const MANY_ERRORS = 0.25;
/** In nats per token. Below it, sampling is all but greedy. */
const LOW_ENTROPY = 0.02;

type Settings = Pick<TrainOptions, "nSamples" | "temperature" | "maxNewTokens" | "loraRoles" | "fromTraffic">;

/** Looks at each step for signs that the run is not learning what was meant, and says the likely cause. */
export class RunWarnings {
  private readonly times = new Map<string, number>();
  private readonly firstRewards = new Map<string, number>();
  private readonly trainedRoles = new Set<string | undefined>();
  private hasRewardVaried = false;
  private hasHadAdvantage = false;

  constructor(
    private readonly settings: Settings,
    private readonly learnsFrom: NonNullable<Algorithm["learnsFrom"]>,
    private readonly onWarning: (text: string) => void,
  ) {}

  /** Gives the warnings that a step calls for. */
  review(report: StepReport): void {
    const results = report.batch.episodes.map(({ result }) => result);
    const unfailed = results.filter(({ failed }) => !failed);
    const scored = results.filter(({ reward }) => reward !== null);
    const errors = results.flatMap(({ error }) => error ?? []);
    const areMany = errors.length >= MANY_ERRORS * results.length;
    const found = {
      // Two topics, so that a long trickle of errors does not hush the first flood.
      [areMany ? "many errors" : "errors"]: errorProblem(errors, results.length, areMany),
      empty: this.emptyProblem(report),
      flat: this.learnsFrom === "rewards" ? this.flatProblem(report, scored) : undefined,
      roles: this.roleProblem(report),
      // No option of the run sets the length of a recorded reply.
      length: this.settings.fromTraffic ? undefined : lengthProblem(unfailed, this.settings),
      stale: staleProblem(report),
      precondition: preconditionProblem(scored),
    };
    for (const [topic, problem] of Object.entries(found)) {
      if (problem) this.warn(topic, `Step ${report.step}: ${problem}`);
    }
  }

  /** Warns the 1st, 2nd, 4th, 8th... time, so that a lasting fault is seen and does not flood the log. */
  warn(topic: string, text: string): void {
    const times = (this.times.get(topic) ?? 0) + 1;
    this.times.set(topic, times);
    if (Number.isInteger(Math.log2(times))) this.onWarning(text);
  }

  private emptyProblem({ batch, updates, otherUpdates }: StepReport): string | undefined {
    if (updates.length > 0 || otherUpdates.length > 0) return undefined;
    const dropped = Object.entries(droppedCounts(batch)).map(([reason, count]) => `${count}: ${reason}`);
    let cause = "no episode has both a reward and a turn to train on";
    if (dropped.length > 0) cause = `the filters dropped every usable episode (${dropped.join("; ")})`;
    if (this.learnsFrom === "rows") cause = "none of its rows has a token to train on";
    return `it left the weights as they were, since ${cause}.`;
  }

  private roleProblem({ batch }: StepReport): string | undefined {
    for (const { role } of batch.sequences) this.trainedRoles.add(role);
    const idle = this.settings.loraRoles.find((role) => !this.trainedRoles.has(role));
    if (idle === undefined || batch.sequences.length === 0) return undefined;
    return (
      `nothing has trained the adapter of --lora-role ${idle} yet. Check the name, and that the agent ` +
      `sends ctx.modelFor({ role: "${idle}" }) as its model.`
    );
  }

  /** Only until there has been something to learn: later, equal rewards may mean mastery. */
  private flatProblem({ batch, updates }: StepReport, scored: readonly EpisodeResult[]): string | undefined {
    let compared = false;
    for (const [role, reward] of scored.flatMap(({ roleRewards }) => Object.entries(roleRewards))) {
      const first = this.firstRewards.get(role);
      if (first === undefined) this.firstRewards.set(role, reward);
      compared ||= first !== undefined;
      this.hasRewardVaried ||= first !== undefined && reward !== first;
    }
    this.hasHadAdvantage ||= batch.sequences.some(
      ({ advantages }) => !advantages || advantages.some(Boolean),
    );
    const isConstant = compared && !this.hasRewardVaried;
    const lacksAdvantage = batch.sequences.length > 0 && !this.hasHadAdvantage;
    if (scored.length === 0 || !(isConstant || lacksAdvantage)) return undefined;

    const where = this.settings.fromTraffic ? "among the episodes that are trained on" : "within a task";
    const facts = [
      isConstant ? `rewards never vary (all are ${scored[0].reward})` : `rewards never vary ${where}`,
      ...(lacksAdvantage ? ["so every advantage so far has been 0"] : []),
    ];
    return `${facts.join(", ")}. ${this.flatCause(scored, lacksAdvantage, updates.at(0)?.entropy)}.`;
  }

  private flatCause(scored: readonly EpisodeResult[], lacksAdvantage: boolean, entropy = Infinity): string {
    const { nSamples, temperature, fromTraffic } = this.settings;
    if (fromTraffic) return "Episodes teach only by differing in reward: send feedback for good and bad ones";
    if (nSamples === 1 && lacksAdvantage) {
      return "Set --n-samples to 2 or more, so that a task's episodes can be compared";
    }
    if (scored.every(({ missedPrecondition }) => missedPrecondition)) {
      return "Every episode fails a precondition, so no other reward counts: loosen it, or run SFT first";
    }
    const groups = [...groupBy(scored, ({ task }) => task.id).values()].filter(({ length }) => length > 1);
    const isAlike = (group: readonly EpisodeResult[]) =>
      new Set(group.map(({ messages }) => JSON.stringify(messages))).size === 1;
    if (entropy < LOW_ENTROPY || (groups.length > 0 && groups.every(isAlike))) {
      return `A task's replies hardly differ: raise --temperature (now ${temperature}), --top-p or --top-k`;
    }
    const cause = scored.every(({ reward }) => reward === 0)
      ? "the tasks may be too hard, or the reward may miss the answer. Check it, or give partial credit"
      : "the tasks may be too easy, or the reward may not depend on the reply";
    return `A task's episodes must differ in reward: ${cause}`;
  }
}

function errorProblem(errors: readonly Error[], episodes: number, areMany: boolean): string | undefined {
  if (errors.length === 0) return undefined;
  // An error's own message names its task, and what the plugin threw does not.
  const alike = commonest(errors, (error) => messageOf(error.cause ?? error));
  const { message } = alike[0];
  const count = `${errors.length} of ${episodes} episodes ${areMany ? "failed" : "ended in an error"}`;
  const found = `${count}. The commonest error (${alike.length}): ${message}`;
  if (!message.includes("timed out after")) return found;
  const flag = message.startsWith("The reward") ? "--reward-timeout-s" : "--agent-timeout-s";
  return `${found}. If it is only slow, raise ${flag} or lower --max-running-prompts.`;
}

function staleProblem({ batch, step }: StepReport): string | undefined {
  const { [DIVERGED]: diverged = 0 } = droppedCounts(batch);
  if (diverged <= batch.episodes.length / 2) return undefined;
  const advice =
    step === 1
      ? "Give the model that served them as --ckpt, or raise --max-divergence."
      : "Serve the new weights and record more traffic, or lower --lr or --epochs.";
  return (
    `${diverged} of ${batch.episodes.length} episodes were dropped, as the weights are too far from those ` +
    `that served them. ${advice}`
  );
}

function lengthProblem(episodes: readonly EpisodeResult[], { maxNewTokens }: Settings): string | undefined {
  const cut = episodes.filter(({ hitTokenLimit }) => hitTokenLimit).length;
  if (cut <= episodes.length / 2) return undefined;
  const limit = maxNewTokens === undefined ? "--max-context-len" : `--max-new-tokens (now ${maxNewTokens})`;
  return (
    `in ${cut} of ${episodes.length} episodes a reply hit the token limit, and was scored unfinished. ` +
    `Raise ${limit} or the agent's max_tokens, or ask for shorter replies.`
  );
}

function preconditionProblem(scored: readonly EpisodeResult[]): string | undefined {
  const rewardsOf = (missed: boolean) =>
    scored.flatMap(({ missedPrecondition, reward }) => (missedPrecondition === missed ? (reward ?? []) : []));
  const bestMissed = rewardsOf(true).reduce((a, b) => Math.max(a, b), -Infinity);
  const worstPassed = rewardsOf(false).reduce((a, b) => Math.min(a, b), Infinity);
  if (bestMissed <= worstPassed) return undefined;
  return (
    `an episode that failed a precondition (reward ${bestMissed}) outscores one that passed ` +
    `(${worstPassed}), which teaches the model to fail it. Shift the other rewards so that none is negative.`
  );
}
