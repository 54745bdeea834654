import { randomUUID } from "node:crypto";
import { z } from "zod";
import { InputError, type OptimizerStep } from "../../../core/src/index.js";
import type { Call } from "./connection.js";
import { isRefusal, Refusal } from "./replies.js";
import { Sampler, samplerSchema } from "./sampler.js";
import type { Session } from "./session.js";
import { decodePass, encodePass, type Pass, type PassOutput } from "./wire.js";

/** How often a save or a load is made anew, on a server that does not know a repeated one for what it is. */
const MOST_ATTEMPTS = 4;
const EXPORT_TTL_SECONDS = 3600;
const NORM_METRICS = ["unclipped_grad_l2:mean", "skyrl.ai/grad_norm"];

const modelSchema = z.object({ model_id: z.string() });
const savedSchema = z.object({ path: z.string().startsWith("tinker://") });
const stepSchema = z.object({ metrics: z.record(z.string(), z.number().nullable()).nullish() });

/** What a new adapter is made from. */
export interface AdapterShape {
  readonly baseModel: string;
  readonly rank: number;
  readonly seed: number;
}

/**
 * An adapter and its optimizer on a server. Its requests are numbered, and one that is sent again keeps its
 * number and its bytes, so that the server does it once. The caller makes one call at a time.
 */
export class RemoteAdapter {
  /** Set once it is not known what the server has done. Nothing more can then be asked of this adapter. */
  private lostTo?: unknown;
  private requests = 0;

  private constructor(
    private readonly session: Session,
    readonly id: string,
  ) {}

  /** One that leaves the base's outputs as they are. */
  static async create(session: Session, { baseModel, rank, seed }: AdapterShape): Promise<RemoteAdapter> {
    // Adapters on the head do not load here, nor in most servers.
    const lora_config = { rank, seed, train_attn: true, train_mlp: true, train_unembed: false };
    const body = { type: "create_model", ...session.nextModel(), base_model: baseModel, lora_config };
    try {
      const future = await session.submit({ to: "create_model", body });
      return new RemoteAdapter(session, (await session.result(future, modelSchema)).model_id);
    } catch (error) {
      if (!isRefusal(error, 400, 403, 422)) throw error;
      throw new InputError(`Cannot make an adapter of rank ${rank} on ${baseModel}. ${error.message}`);
    }
  }

  /** One that starts from what `saveState` saved. */
  static async load(session: Session, shape: AdapterShape, path: string, optimizer: boolean) {
    const to = "load_weights";
    const what = { type: to, path, optimizer };
    const place = session.nextModel();
    const future = await session.submit({ to, body: { ...what, ...place } }).catch((error: unknown) => {
      if (!isRefusal(error, 422)) throw error;
    });
    if (future !== undefined) {
      await session.result(future, z.unknown());
      return new RemoteAdapter(session, `${place.session_id}:train:${place.model_seq_id}`);
    }
    // SkyRL takes the older form: a load as the first request of a new adapter, which it refuses to repeat.
    for (let attempt = 1; ; attempt++) {
      const adapter = await RemoteAdapter.create(session, shape);
      try {
        await adapter.ask(to, what, z.unknown());
        return adapter;
      } catch (error) {
        await adapter.unload();
        if (!isRefusal(error, 400) || !error.mayHaveArrived || attempt === MOST_ATTEMPTS) throw error;
      }
    }
  }

  /** Runs some passes in order. All are sent before any is waited for, so the server need not idle. */
  async run(passes: readonly Pass[]): Promise<PassOutput[]> {
    const futures: string[] = [];
    for (const pass of passes) {
      futures.push(
        await this.submit((seqId) => ({ to: "forward_backward", body: encodePass(this.id, seqId, pass) })),
      );
    }
    const outputs: PassOutput[] = [];
    for (const [i, future] of futures.entries()) {
      outputs.push(await this.session.decoded(future, (bytes) => checkLengths(decodePass(bytes), passes[i])));
    }
    return outputs;
  }

  /** One AdamW step. It returns the gradient's norm, or NaN if the server does not say. */
  async step(settings: OptimizerStep): Promise<number> {
    const { learningRate: learning_rate, beta1, beta2, epsilon: eps } = settings;
    const { weightDecay: weight_decay, gradClipNorm: grad_clip_norm } = settings;
    const adam_params = { learning_rate, beta1, beta2, eps, weight_decay, grad_clip_norm };
    try {
      const { metrics } = await this.ask("optim_step", { adam_params }, stepSchema);
      const norm = NORM_METRICS.map((name) => metrics?.[name]).find((value) => value !== undefined);
      // JSON has only null for a number that is not finite.
      if (norm === null) throw this.session.connection.error("took a step on a gradient that is not finite");
      return norm ?? Number.NaN;
    } catch (error) {
      this.lostTo ??= error;
      throw error;
    }
  }

  /** The present weights, to sample from. */
  async sampler(weightVersion: number): Promise<Sampler> {
    const saved = await this.save(
      "save_weights_for_sampler",
      () => this.session.nextSampler(),
      samplerSchema,
    );
    return new Sampler(this.session, saved.sampling_session_id, weightVersion);
  }

  /** Keeps the weights and the optimizer's state on the server, and returns their `tinker://` path. */
  async saveState(): Promise<string> {
    return (await this.save("save_weights", newName, savedSchema)).path;
  }

  /** Keeps the weights for a while, in files or in an archive to download, and returns their path. */
  async saveForDownload(): Promise<string> {
    const fields = () => ({ ...newName(), ttl_seconds: EXPORT_TTL_SECONDS });
    const saved = await this.save("save_weights_external", fields, savedSchema).catch((error: unknown) => {
      if (!isRefusal(error, 404)) throw error;
      return this.save("save_weights_for_sampler", fields, savedSchema);
    });
    return saved.path;
  }

  /**
   * Frees its place on a server that has few. SkyRL's JAX backend would hand a gradient that is left there to
   * the next adapter in that place, so `dropsGradient` first spends it on a step that moves nothing.
   */
  async unload({ dropsGradient = false } = {}): Promise<void> {
    const step = { type: "optim_step", model_id: this.id, adam_params: { learning_rate: 0 } };
    if (dropsGradient) await this.session.farewell("optim_step", step);
    await this.session.farewell("unload_model", { type: "unload_model", model_id: this.id });
  }

  /** SkyRL answers a repeated save with 409, as if its name were taken. Saving twice does no harm. */
  private async save<T>(to: string, fields: () => object, schema: z.ZodType<T>): Promise<T> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.ask(to, fields(), schema, [409]);
      } catch (error) {
        if (!isRefusal(error, 409) || attempt === MOST_ATTEMPTS) throw error;
      }
    }
  }

  private async ask<T>(to: string, fields: object, schema: z.ZodType<T>, final?: number[]): Promise<T> {
    const call = (seq_id: number) => ({
      to,
      final,
      body: { type: to, model_id: this.id, seq_id, ...fields },
    });
    return this.session.result(await this.submit(call), schema);
  }

  private async submit(callFor: (seqId: number) => Call): Promise<string> {
    if (this.lostTo !== undefined) {
      const text = "may or may not have done an earlier request, so go on from a checkpoint";
      throw Object.assign(this.session.connection.error(text), { cause: this.lostTo });
    }
    try {
      return await this.session.submit(callFor(++this.requests));
    } catch (error) {
      // A server waits for each number in turn, so one that it has certainly not taken is used again.
      if (!(error instanceof Refusal)) this.lostTo = error;
      else if (!error.mayHaveArrived) this.requests--;
      throw error;
    }
  }
}

function newName() {
  return { path: `espalier-${randomUUID()}` };
}

function checkLengths(output: PassOutput, { data }: Pass): PassOutput {
  const { logprobs } = output;
  const fits =
    logprobs.length === data.length &&
    data.every(({ tokens }, i) => logprobs[i].length === tokens.length - 1);
  if (!fits) throw new Error("it does not have one logprob for each token");
  return output;
}
