import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { writeAtomically } from "../atomic-file.js";
import { throwIfAllFailed } from "../episodes/index.js";
import { InputError } from "../errors.js";
import type { Algorithm, PrepareContext, StepBatch, StepContext } from "../loss/algorithm.js";
import type { TokenBatch } from "../loss/token-batch.js";
import type { Vec } from "../loss/vec.js";
import type { TrainOptions } from "../options/commands.js";
import { toolSettingsOf } from "../options/tool-groups.js";
import { TRAFFIC_FILE } from "../run/layout.js";
import { type TrafficEpisode, tokenizerDigest } from "../traffic/index.js";
import { type Baseline, baselineSchema } from "./baseline.js";
import { trafficBatch } from "./batch.js";
import type { RunSnapshot } from "./run-snapshot.js";
import type { TrafficScoring } from "./score.js";

const BASELINE_FILE = "baseline.json";

/** An algorithm's loss, on batches of recorded episodes in place of the ones that it would sample. */
export class TrafficMethod implements Algorithm {
  readonly scoring: TrafficScoring;
  /** By step, the baseline after it. A stop may save the step before the last one that was collected. */
  private baselines = new Map<number, Baseline>([[0, []]]);

  /** `rewards` score the episodes that have no feedback. */
  constructor(
    private readonly base: Algorithm,
    private readonly source: RunSnapshot,
    private readonly options: TrainOptions,
    rewards: readonly string[],
  ) {
    const { rewardTimeoutS: rewardTimeoutSeconds, includeThinking } = options;
    this.scoring = { ...toolSettingsOf(options), rewards, rewardTimeoutSeconds, includeThinking };
  }

  get needs(): Algorithm["needs"] {
    return this.base.needs;
  }

  get average(): Algorithm["average"] {
    return this.base.average;
  }

  get linear(): boolean | undefined {
    return this.base.linear;
  }

  /** The episodes that some of the run's tasks stand for. */
  episodesOf(tasks: StepContext["tasks"]): TrafficEpisode[] {
    return tasks.map(({ id }) => this.source.snapshot.at(Number(id)));
  }

  /** Refuses traffic whose token ids would mean something else to this model. */
  async prepare(context: PrepareContext): Promise<void> {
    const own = tokenizerDigest(context.tokenizer);
    const { tokenizers } = this.source.snapshot;
    if (tokenizers.some((digest) => digest !== own)) {
      const { fromTraffic, modelPath } = this.options;
      const isMixed = tokenizers.includes(own);
      throw new InputError(
        `${isMixed ? "Some of the" : "The"} traffic in ${fromTraffic} was recorded with another tokenizer ` +
          `than that of ${modelPath}, so its token ids cannot be trained on. ` +
          (isMixed
            ? "Leave it out with --traffic-model or --max-age-hours."
            : "Give the model that served it as --ckpt."),
      );
    }
    await this.base.prepare?.(context);
  }

  async collect({ tasks, step, trainer, signal, warn }: StepContext): Promise<StepBatch> {
    const before = this.baselineAfter(step - 1);
    const { baseline, ...batch } = await trafficBatch(this.episodesOf(tasks), {
      ...this.scoring,
      trainer,
      options: this.options,
      baseline: before,
      signal,
      onWarning: warn,
    });
    throwIfAllFailed(batch.episodes.map(({ result }) => ({ task: result.task, episodes: [result] })));
    this.baselines = new Map([[step - 1, before]]).set(step, baseline);
    return batch;
  }

  loss(batch: TokenBatch): Vec {
    return this.base.loss(batch);
  }

  /** Puts the run's copy of the episodes in its folder, unless that is where it came from. */
  async saveSnapshot(runPath: string): Promise<void> {
    const { snapshot, savedIn } = this.source;
    if (savedIn === undefined || resolve(savedIn) !== runPath)
      await snapshot.save(join(runPath, TRAFFIC_FILE));
  }

  /** Adds the baseline to a step's checkpoint. */
  saveBaseline(checkpoint: string, step: number): Promise<void> {
    const text = `${JSON.stringify(this.baselineAfter(step))}\n`;
    return writeAtomically(join(checkpoint, BASELINE_FILE), [Buffer.from(text)]);
  }

  /** Goes on from the baseline in a step's checkpoint. */
  async restoreBaseline(checkpoint: string, step: number): Promise<void> {
    const path = join(checkpoint, BASELINE_FILE);
    try {
      this.baselines = new Map([[step, baselineSchema.parse(JSON.parse(await readFile(path, "utf8")))]]);
    } catch (cause) {
      const advice = "Remove that checkpoint's folder to go on from the one before.";
      throw new InputError(`Cannot resume: ${path} is missing or damaged. ${advice}`, { cause });
    }
  }

  private baselineAfter(step: number): Baseline {
    const baseline = this.baselines.get(step);
    if (!baseline) throw new Error(`There is no baseline of step ${step}.`);
    return baseline;
  }
}
