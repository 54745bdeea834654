import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  type Backend,
  type MaskedSequence,
  type ModelHandle,
  type ModelSource,
  newAdapter,
  openModel,
  Registry,
  randomKey,
} from "espalier-rl";
import { reply } from "../native-model.js";
import { type readPass, writePass, writeSample } from "./messages.js";

/** Whose habits a stand-in has: the service's, as its client shows them, or those of SkyRL's JAX backend. */
export type Dialect = "service" | "skyrl";

interface Adapter {
  readonly model: ModelHandle;
  readonly rank: number;
  /** The sequences since the last step, with the loss's slopes. */
  readonly added: { sequence: MaskedSequence; slopes: number[] }[];
}

/** The fields of `sampling_params`. */
export interface SamplingFields {
  max_tokens: number;
  seed: number;
  stop?: number[];
  temperature?: number;
  top_p?: number;
  top_k?: number;
}

/** The work behind a stand-in Tinker API, done for real on `tiny` by the cpu backend. */
export class Cluster {
  readonly adapters = new Map<string, Adapter>();
  /** What has been applied, in order: the number of sequences of each backward pass, and each step. */
  readonly applied: (number | "step")[] = [];
  /** Is added to each sampled logprob, as a sampler with kernels of its own would differ. */
  samplingError = 0;
  readonly saved = new Map<string, { folder: string; rank: number }>();
  private readonly root = mkdtempSync(join(tmpdir(), "espalier-tinker-"));

  private constructor(
    private readonly dialect: Dialect,
    private readonly tiny: ModelSource,
    readonly base: ModelHandle,
  ) {}

  static async start(dialect: Dialect): Promise<Cluster> {
    const registry = new Registry();
    const tiny = await openModel("tiny", registry);
    const cpu = (await registry.resolve("backend", "cpu")) as Backend;
    const sizes = { threads: 1, maxContextLength: 257, maxCachedTokens: 4096 };
    return new Cluster(dialect, tiny, await cpu.load(tiny, { dtype: "float32", trainable: false, ...sizes }));
  }

  adapter(id: string): Adapter {
    const adapter = this.adapters.get(id);
    if (!adapter) throw new Error(`Model ${id} is not loaded`);
    return adapter;
  }

  async create(id: string, rank: number, seed: number): Promise<void> {
    if (rank > 64) throw new Error("The rank must be 64 or less");
    const source = newAdapter(this.tiny, { rank, alpha: 32, key: randomKey(seed) });
    const model = await this.base.adapt?.({ source, trainable: true });
    if (model) this.adapters.set(id, { model, rank, added: [] });
  }

  async unload(id: string): Promise<void> {
    const { model } = this.adapter(id);
    this.adapters.delete(id);
    await model.close();
  }

  async pass({ model_id, data, lossFn, lossConfig, forwardOnly }: ReturnType<typeof readPass>) {
    const { model, added } = this.adapter(model_id);
    const sequences = data.map(({ input, targets }) => {
      if (input.slice(1).join() !== targets.slice(0, -1).join())
        throw new Error("The targets are not shifted");
      return wholly([input[0], ...targets]);
    });
    const all = (await model.score(sequences)).logprobs;
    let end = 0;
    const logprobs = data.map(({ input }) => {
      end += input.length;
      return all.slice(end - input.length, end);
    });
    for (const [row, datum] of forwardOnly ? [] : data.entries()) {
      const { clip_low_threshold: low = 0.8, clip_high_threshold: high = 1.2 } = lossConfig;
      const ratio = (i: number) =>
        Math.min(Math.max(Math.exp(logprobs[row][i] - datum.logprobs[i]), low), high);
      const total = datum.weights.reduce((sum, weight) => sum + weight, 0);
      const divisor = this.dialect === "skyrl" ? Math.max(total, 1e-9) : 1;
      const factor = (i: number) => (lossFn === "cispo" ? ratio(i) * datum.advantages[i] : 1);
      added.push({
        sequence: sequences[row],
        slopes: Array.from(datum.weights, (w, i) => (-w * factor(i)) / divisor),
      });
    }
    if (!forwardOnly) this.applied.push(data.length);
    const fields = {
      logprobs,
      elementwise_loss: logprobs.map((row, i) => row.map((x, at) => -x * data[i].weights[at])),
    };
    const loss = fields.elementwise_loss.flatMap((row) => [...row]).reduce((a, b) => a + b);
    return writePass(fields, this.dialect === "service" ? { "loss:sum": loss } : {});
  }

  async step(id: string, adam: Record<string, number>) {
    const { model, added } = this.adapter(id);
    const rows = added.splice(0);
    const divisor = this.dialect === "skyrl" ? rows.length : 1;
    const logprobs = Float32Array.from(rows.flatMap(({ slopes }) => slopes.map((slope) => slope / divisor)));
    if (rows.length > 0)
      await model.backward(
        rows.map(({ sequence }) => sequence),
        { logprobs },
      );
    const { learning_rate: learningRate, beta1 = 0.9, beta2 = 0.95, eps = 1e-12, weight_decay = 0 } = adam;
    const gradClipNorm = this.dialect === "skyrl" ? 0 : adam.grad_clip_norm;
    const settings = { learningRate, beta1, beta2, epsilon: eps, weightDecay: weight_decay, gradClipNorm };
    const { gradNorm } = await model.step(settings);
    if (learningRate > 0) this.applied.push("step");
    return {
      metrics: { [this.dialect === "skyrl" ? "skyrl.ai/grad_norm" : "unclipped_grad_l2:mean"]: gradNorm },
    };
  }

  async sample(model: ModelHandle, prompt: number[], fields: SamplingFields, scoresPrompt: boolean) {
    const { max_tokens: maxNewTokens, temperature = 1, top_p: topP, top_k = -1, stop = [], seed } = fields;
    const asked = { prompt, maxNewTokens, temperature, topP, topK: Math.max(top_k, 0), stopTokens: stop };
    const tokens = await reply(model, { ...asked, key: randomKey(seed) });
    const first = this.dialect === "service" ? [Number.NaN] : [];
    const scores = scoresPrompt ? [...first, ...(await model.score([wholly(prompt)])).logprobs] : [];
    return writeSample(
      tokens.map(({ id }) => id),
      tokens.map(({ logprob }) => logprob + this.samplingError),
      scores,
    );
  }

  async save(id: string, path: string): Promise<{ path: string }> {
    const { model, rank } = this.adapter(id);
    const folder = join(this.root, String(this.saved.size));
    this.saved.set(path, { folder, rank });
    await model.save(folder, { optimizer: true });
    const file = join(folder, "adapter_config.json");
    const theirs = { base_model_name_or_path: "/on/the/server", target_modules: null, task_type: null };
    writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, "utf8")), ...theirs }));
    return { path };
  }

  async close(): Promise<void> {
    await this.base.close();
    rmSync(this.root, { recursive: true, force: true });
  }
}

function wholly(tokens: number[]): MaskedSequence {
  return { tokens, promptMask: tokens.map((_, i) => i === 0) };
}
