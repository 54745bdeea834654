import type { Task } from "../contracts/plugins.js";
import type { EpisodeGroup } from "../episodes/index.js";
import { InputError } from "../errors.js";
import type { Algorithm, StepContext } from "../loss/algorithm.js";
import { Means } from "../metrics/means.js";
import type { EvalMetrics } from "./metrics.js";

/** Measures an algorithm's loss on held-out rows, some at a time, with no gradient. */
export class LossMeter {
  private readonly losses = new Means();
  private readonly reported = new Means();

  constructor(
    private readonly algorithm: Algorithm,
    private readonly context: Omit<StepContext, "tasks" | "rollout" | "moreTasks">,
  ) {}

  /** An algorithm that samples is given `groups`, the episodes that were played on these tasks. */
  async add(tasks: readonly Task[], groups?: readonly EpisodeGroup[]): Promise<void> {
    const { algorithm, context } = this;
    const refuse = (): never => {
      throw new InputError("The algorithm asked for other tasks or episodes than the held-out ones.");
    };
    const rollout = async (asked: readonly Task[]) =>
      asked.map((task) => groups?.find((group) => group.task === task) ?? refuse());
    const { sequences } = await algorithm.collect({ ...context, tasks, rollout, moreTasks: refuse });
    if (sequences.length === 0) return;
    const measured = await context.trainer.measureLoss(sequences, algorithm, { signal: context.signal });
    const episodes = new Set(sequences.map((sequence) => sequence.episodeId ?? sequence)).size;
    const weight = (algorithm.average ?? "tokens") === "tokens" ? measured.lossTokens : episodes;
    this.losses.add("valLoss", measured.loss, weight);
    this.reported.addAll(measured.algorithm, weight);
  }

  /** Throws if there was nothing to measure. */
  result(): Pick<EvalMetrics, "valLoss" | "valAlgorithm"> {
    const { valLoss } = this.losses.byName();
    if (valLoss === undefined) throw new Error("No held-out row has a token with loss.");
    const valAlgorithm = this.reported.byName();
    return Object.keys(valAlgorithm).length > 0 ? { valLoss, valAlgorithm } : { valLoss };
  }
}
