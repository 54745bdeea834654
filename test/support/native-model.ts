import {
  type AdapterRequest,
  type Dtype,
  type MaskedSequence,
  type ModelHandle,
  openModel,
  Registry,
  randomKey,
  type SampledToken,
  type SampleRequest,
} from "espalier-rl";
import { onTestFinished } from "vitest";
import { cpuNeeds } from "../../packages/backends/src/cpu.js";
import { loadAddon } from "../../packages/backends/src/engine/addon.js";
import { EngineModel } from "../../packages/backends/src/engine/engine-model.js";
import { onOneDevice } from "../../packages/backends/src/engine/placed-model.js";
import { MemoryPool } from "../../packages/backends/src/memory/pool.js";

/** Settings of a test model. `spareBytes` is the memory left beside its weights. */
export interface TestModelOptions {
  dtype?: Dtype;
  trainable?: boolean;
  adapters?: readonly AdapterRequest[];
  maxBatchTokens?: number;
  maxContextLength?: number;
  maxCachedTokens?: number;
  spareBytes?: number;
  activationCheckpointing?: boolean;
  adam8bit?: boolean;
  profile?: boolean;
  interactive?: boolean;
  takesTurns?: boolean;
  onWarning?: (text: string) => void;
  /** Replaces `spareBytes`. */
  memory?: MemoryPool;
}

/** `tiny` on the engine, with its native model and a log of the nodes in each sampling and scoring pass. */
export async function nativeTiny({ spareBytes = 2 ** 30, memory, ...options }: TestModelOptions = {}) {
  const source = await openModel("tiny", new Registry());
  const { dtype = "float32", trainable = true } = options;
  const native = new (loadAddon().Model)(source.graph, dtype, trainable, 2, options.profile);
  const passes: number[] = [];
  const logged = <Call extends typeof native.sample | typeof native.score>(call: Call) =>
    ((...args: Parameters<Call>) => {
      passes.push(args[0].tokens.length);
      return Reflect.apply(call, native, args);
    }) as unknown as Call;
  Object.defineProperties(native, {
    sample: { value: logged(native.sample), configurable: true },
    score: { value: logged(native.score), configurable: true },
  });

  const parameters = source.graph.weights.reduce((sum, { shape }) => sum + shape.reduce((a, b) => a * b), 0);
  const held = parameters * (dtype === "float32" ? 20 : 18);
  const model = await EngineModel.load(
    source,
    { ...options, dtype, trainable },
    {
      ...cpuNeeds(source.graph, 0),
      reservedBytes: 0,
      takesTurns: options.takesTurns ?? false,
      memory: memory ?? new MemoryPool(() => held + spareBytes),
      createModel: () => onOneDevice(native, source.graph.weights),
    },
  );
  onTestFinished(() => model.close());

  /** Every weight's gradient, which is then cleared. */
  const takeGradients = async () => {
    const all: Float32Array[] = [];
    for (const index of source.graph.weights.keys()) all.push(await native.readWeight(index, "gradient"));
    await native.clearGradients();
    return all;
  };
  return { model, native, source, passes, takeGradients };
}

/** A request for eight tokens at temperature 1, with changes. */
export function request(prompt: readonly number[], changes: Partial<SampleRequest> = {}): SampleRequest {
  return { prompt, maxNewTokens: 8, temperature: 1, stopTokens: [], key: randomKey("test"), ...changes };
}

/** A whole reply. */
export async function reply(model: ModelHandle, asked: SampleRequest): Promise<SampledToken[]> {
  const tokens: SampledToken[] = [];
  for await (const chunk of model.sample(asked)) tokens.push(...chunk);
  return tokens;
}

/** A prompt and its reply, with a loss on what was drawn. */
export function asSequence(prompt: readonly number[], tokens: readonly SampledToken[]): MaskedSequence {
  return {
    tokens: [...prompt, ...tokens.map(({ id }) => id)],
    promptMask: [...prompt.map(() => true), ...tokens.map(({ forced }) => forced)],
    distributions: [...prompt.map(() => undefined), ...tokens.map(({ distribution }) => distribution)],
  };
}

/** One large update on a fixed sequence. */
export async function learnSomething(model: ModelHandle) {
  const tokens = tokensOf(12);
  const sequence = { tokens, promptMask: tokens.map((_, i) => i === 0) };
  await model.backward([sequence], { logprobs: new Float32Array(11).fill(-1) });
  return model.step(BIG_STEP);
}

/** `length` token ids that depend on `seed`. */
export function tokensOf(length: number, seed = 0): number[] {
  return Array.from({ length }, (_, i) => (seed * 31 + i * (seed + 7)) % 251);
}

/** An optimizer step that visibly moves the weights. */
export const BIG_STEP = {
  learningRate: 1e-2,
  beta1: 0.9,
  beta2: 0.99,
  epsilon: 1e-8,
  weightDecay: 0,
  gradClipNorm: 1,
};
