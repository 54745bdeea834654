import { hash, randomUUID } from "node:crypto";
import {
  type AdapterRequest,
  BoundedCache,
  InputError,
  type MaskedSequence,
  type ModelHandle,
  type OptimizerStep,
  type PassLimits,
  type SampledToken,
  type SampleRequest,
  Slots,
  type TokenGradients,
  type TokenScores,
  UnsupportedError,
} from "../../../core/src/index.js";
import { type Checkpoint, readCheckpoint, writeCheckpoint } from "./checkpoint.js";
import { downloadAdapter } from "./download.js";
import { notTrainable, type Site, TinkerModel } from "./model.js";
import {
  backwardPass,
  forwardPass,
  inRequests,
  type Reduction,
  type RequestLimits,
  type Row,
  reductionOf,
  rowsOf,
  type SlopedRow,
  scoresOf,
} from "./passes.js";
import { type AdapterShape, RemoteAdapter } from "./remote-adapter.js";
import { isRefusal } from "./replies.js";
import { type Sampler, unsupported } from "./sampler.js";

const CACHED_BYTES = 2 ** 27;
/** An input, a target, and up to three numbers for the loss. */
const BYTES_PER_TOKEN = 24;

/**
 * A LoRA adapter on a server.
 *
 * The protocol cannot take a gradient back, and a server that averages must be told the whole step's size.
 * So `backward` only scores its sequences and keeps their slopes, and `step` sends them.
 */
export class AdapterModel extends TinkerModel implements ModelHandle {
  private readonly turns = new Slots(1);
  /** Replies that the server is still working on, even if nobody waits for them any more. */
  private readonly drawing = new Set<Promise<unknown>>();
  /** Logprobs under the present weights, so that `backward` after `score` costs no pass. */
  private readonly scored = new BoundedCache<Float32Array>(
    CACHED_BYTES,
    (_, { byteLength }) => 256 + byteLength,
  );
  private pending: SlopedRow[][] = [];
  private reduction: Reduction = "sum";
  /** Whether a step failed after the server may have added up some of its gradient. */
  private hasStrayGradient = false;
  /** What the server has made of the present weights. */
  private made: { sampler?: Sampler; statePath?: string } = {};

  private constructor(
    site: Site,
    private readonly shape: AdapterShape,
    private readonly trainable: boolean,
    private remote: RemoteAdapter,
  ) {
    super(site);
  }

  /** A new adapter, or one that this backend saved. */
  static async open(site: Site, { source, trainable }: AdapterRequest): Promise<AdapterModel> {
    const { origin } = source;
    if (source.valueHead !== undefined) throw unsupported("has no value heads", "the critic");
    if (!origin)
      throw new UnsupportedError('The backend "tinker" cannot send an adapter\'s weights to a server.');
    const shape = { baseModel: site.baseModel, rank: origin.rank, seed: (origin.key?.[0] ?? 0) >>> 1 };
    const remote = origin.files
      ? await load(site, shape, origin.files.name, await readCheckpoint(origin.files), false)
      : await RemoteAdapter.create(site.session, shape);
    return new AdapterModel(site, shape, trainable, remote);
  }

  async backward(
    sequences: readonly MaskedSequence[],
    gradients: TokenGradients,
    limits: PassLimits = {},
  ): Promise<TokenScores> {
    try {
      if (!this.trainable) throw notTrainable();
      if (gradients.entropy?.some(Boolean)) throw unsupported("gives no entropies", "the entropy bonus");
      let end = 0;
      const rows = rowsOf(sequences, this.site).map((row) => {
        end += row.places.length;
        return { ...row, slopes: gradients.logprobs.slice(end - row.places.length, end) };
      });
      if (end !== gradients.logprobs.length) {
        throw new InputError(`There are ${end} loss tokens, but ${gradients.logprobs.length} gradients.`);
      }
      return await this.inTurn(limits.signal, async (signal) => {
        const logprobs = await this.forward(rows, limits);
        signal.throwIfAborted();
        this.pending.push(...inRequests(rows, this.limitsFor(limits)));
        return scoresOf(rows, logprobs);
      });
    } catch (error) {
      this.pending = [];
      throw error;
    }
  }

  step(settings: OptimizerStep): Promise<{ gradNorm: number }> {
    return this.inTurn(undefined, async () => {
      if (!this.trainable) throw notTrainable();
      const requests = this.pending.splice(0);
      const rowCount = requests.flat().length;
      const passes = requests.map((rows) => backwardPass(rows, this.reduction, rowCount));
      const numbers = passes.flatMap(({ data }) => data.flatMap(({ inputs }) => Object.values(inputs)));
      if (!numbers.every((values) => values.every(Number.isFinite))) {
        throw new Error("The gradient is NaN or infinite, so the weights were left as they were.");
      }
      // A checkpoint holds no gradient, which makes it the one way to be rid of one.
      if (this.hasStrayGradient) await this.reload("The adapter", await this.checkpoint());
      this.hasStrayGradient = true;
      await this.remote.run(passes);
      await this.finishDrawing();
      // First, since a step that seems to fail may have been taken.
      this.forgetWeights();
      const gradNorm = await this.remote.step(settings);
      this.hasStrayGradient = false;
      this.weightVersion++;
      if (this.reduction === "mean" && settings.gradClipNorm > 0 && gradNorm > settings.gradClipNorm) {
        this.site.session.connection.warn("looks like SkyRL's JAX backend, which does not clip gradients");
      }
      return { gradNorm };
    });
  }

  clearGradients(): Promise<void> {
    return this.inTurn(undefined, async () => {
      this.pending = [];
    });
  }

  /** The optimizer's state always stays on the server, and the folder says where. */
  save(directory: string, { merged }: { merged?: boolean } = {}): Promise<void> {
    return this.inTurn(undefined, async () => {
      if (merged) {
        throw new UnsupportedError(
          'The backend "tinker" has no base weights to merge into. Save the adapter, and merge elsewhere.',
        );
      }
      const checkpoint = await this.checkpoint();
      await downloadAdapter(
        this.site.session,
        await this.remote.saveForDownload(),
        directory,
        this.site.files,
      );
      await writeCheckpoint(directory, checkpoint);
    });
  }

  restore(directory: string): Promise<void> {
    return this.inTurn(undefined, async () => {
      if (!this.trainable) throw notTrainable();
      const checkpoint = await readCheckpoint(directory);
      await this.reload(directory, checkpoint);
      this.id = randomUUID();
      this.weightVersion = checkpoint.step;
      this.pending = [];
    });
  }

  protected async draw(request: SampleRequest, signal: AbortSignal): Promise<SampledToken[]> {
    const { reply } = await this.inTurn(signal, async () => {
      this.made.sampler ??= await this.remote.sampler(this.weightVersion);
      const reply = this.made.sampler.sample(request, this.site);
      const done: Promise<unknown> = Promise.allSettled([reply]).then(() => this.drawing.delete(done));
      this.drawing.add(done);
      return { reply };
    });
    return reply;
  }

  protected logprobsOf(rows: readonly Row[], limits: PassLimits): Promise<Float32Array[]> {
    return this.inTurn(limits.signal, () => this.forward(rows, limits));
  }

  protected release(): Promise<void> {
    return this.remote.unload({ dropsGradient: this.hasStrayGradient && this.reduction === "mean" });
  }

  /** A job that has begun keeps its turn to the end, since the server numbers an adapter's requests. */
  private inTurn<T>(given: AbortSignal | undefined, job: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.whileWanted(given, (signal) =>
      this.turns.run(0, async () => {
        signal.throwIfAborted();
        return job(signal);
      }),
    );
  }

  private async forward(rows: readonly Row[], limits: PassLimits): Promise<Float32Array[]> {
    const keys = rows.map(({ tokens }) =>
      hash("sha256", Buffer.from(Int32Array.from(tokens).buffer), "base64"),
    );
    const known = new Map(keys.map((key) => [key, this.scored.get(key)]));
    const unknown = new Map(keys.flatMap((key, i) => (known.get(key) ? [] : [[key, rows[i]] as const])));
    const requests = inRequests([...unknown.values()], this.limitsFor(limits));
    const outputs = await this.remote.run(requests.map(forwardPass));
    const { reduction } = this.site.session.settings;
    if (outputs.length > 0) this.reduction = reduction === "auto" ? reductionOf(outputs[0]) : reduction;
    const logprobs = outputs.flatMap((output) => output.logprobs);
    for (const [i, key] of [...unknown.keys()].entries()) known.set(key, this.scored.set(key, logprobs[i]));
    return keys.flatMap((key) => known.get(key) ?? []);
  }

  private limitsFor({ maxTokens = this.maxBatchTokens, maxSequences = Infinity }: PassLimits): RequestLimits {
    const { fwdbwd_max_chunk_bytes_count: bytes, fwdbwd_max_chunk_len: rows } = this.site.session.config;
    return { tokens: Math.min(maxTokens, bytes / BYTES_PER_TOKEN), rows: Math.min(maxSequences, rows) };
  }

  private async checkpoint(): Promise<Checkpoint> {
    this.made.statePath ??= await this.remote.saveState();
    const { baseModel, rank } = this.shape;
    return { path: this.made.statePath, baseModel, rank, step: this.weightVersion };
  }

  /** A server loads weights only into a new adapter. If that fails, the old one is still there. */
  private async reload(name: string, checkpoint: Checkpoint): Promise<void> {
    await this.finishDrawing();
    const loaded = await load(this.site, this.shape, name, checkpoint, true);
    await this.release();
    this.remote = loaded;
    this.hasStrayGradient = false;
    this.forgetWeights();
  }

  /**
   * SkyRL samples from the weights that it trains. A late request for older ones would be answered by the
   * newer, or would put the older back in their place, so weights change only when no reply is under way.
   */
  private async finishDrawing(): Promise<void> {
    await Promise.all(this.drawing);
  }

  private forgetWeights(): void {
    this.scored.clear();
    this.made = {};
  }
}

async function load(site: Site, shape: AdapterShape, name: string, from: Checkpoint, optimizer: boolean) {
  if (from.baseModel !== shape.baseModel || from.rank !== shape.rank) {
    throw new InputError(
      `${name} is from another model: rank ${from.rank} on ${from.baseModel}, ` +
        `not ${shape.rank} on ${shape.baseModel}.`,
    );
  }
  return RemoteAdapter.load(site.session, shape, from.path, optimizer).catch((error: unknown) => {
    if (!isRefusal(error, 400, 403, 404)) throw error;
    throw new InputError(
      `${name} needs ${from.path}, on the server that it was trained on. ${error.message}`,
    );
  });
}
