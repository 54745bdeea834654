import { z } from "zod";
import { InputError } from "../../core/src/index.js";
import { only, parseConfig, size } from "./config.js";

const positive = z.number().positive();
const section = z.record(z.string(), z.unknown()).nullish();

/** Where a config keeps its rope settings: `rope_parameters` since transformers 5, the others before. */
export const ropeFields = {
  rope_parameters: section,
  rope_scaling: section,
  rope_theta: positive.default(10_000),
  partial_rotary_factor: only(1),
};

const configSchema = z.object({ ...ropeFields, max_position_embeddings: size });

const ropeSchema = z.object({
  rope_type: only("default", "linear", "llama3", "yarn"),
  rope_theta: positive,
  partial_rotary_factor: only(1),
});
const linearSchema = z.object({ factor: positive });
const llama3Schema = z.object({
  factor: positive,
  low_freq_factor: positive,
  high_freq_factor: positive,
  original_max_position_embeddings: size,
});
const yarnSchema = z.object({
  rope_theta: z.number().gt(1),
  factor: positive.nullable(),
  original_max_position_embeddings: size,
  beta_fast: z.number().nonnegative().nullish(),
  beta_slow: z.number().nonnegative().nullish(),
  truncate: z.boolean().default(true),
  attention_factor: positive.nullish(),
  mscale: z.number().nonnegative().nullish(),
  mscale_all_dim: z.number().nonnegative().nullish(),
});

const MOST_HEAD_SIZE = 2 ** 14;
const f32 = Math.fround;

/** What a config's rope settings come to. */
export interface Rope {
  /** The angle per position of each pair in a head. */
  readonly inverseFrequencies: readonly number[];
  /** What the cosines and sines are multiplied by. */
  readonly scale: number;
  /** What latent attention multiplies its scores by, since most of its columns are not rotated. */
  readonly latentScale: number;
  readonly contextLength: number;
}

/**
 * Reads a config's rope settings. Every step is rounded to float32, as in transformers: an angle is a
 * frequency times a position, so a last-bit difference would grow with the context.
 */
export function readRope(json: unknown, headSize: number): Rope {
  if (headSize % 2 !== 0 || headSize > MOST_HEAD_SIZE) {
    throw new InputError(`head_dim (${headSize}) must be even, and at most ${MOST_HEAD_SIZE}.`);
  }
  const rope = ropeOf(parseConfig(configSchema, json), headSize);
  const factors = [...rope.inverseFrequencies, rope.scale, rope.latentScale];
  if (factors.every((factor) => Number.isFinite(f32(factor))) && size.safeParse(rope.contextLength).success)
    return rope;
  throw new InputError("rope_theta or the rope's scaling is out of range.");
}

function ropeOf(config: z.output<typeof configSchema>, headSize: number): Rope {
  const given = [config.rope_scaling, config.rope_parameters].find((s) => s && Object.keys(s).length > 0);
  const contextLength = config.max_position_embeddings;
  const settings = {
    rope_type: given?.type,
    rope_theta: config.rope_theta,
    original_max_position_embeddings: contextLength,
    ...given,
  };
  const { rope_type: type, rope_theta: theta } = parseConfig(ropeSchema, settings);
  const periods = Array.from({ length: headSize / 2 }, (_, pair) =>
    f32(f32(theta) ** f32((2 * pair) / headSize)),
  );
  const plain = periods.map((period) => f32(1 / period));
  const unscaled = (inverseFrequencies: number[]) => ({
    inverseFrequencies,
    scale: 1,
    latentScale: 1,
    contextLength,
  });
  switch (type) {
    case "default":
      return unscaled(plain);
    case "linear": {
      const { factor } = parseConfig(linearSchema, settings);
      return unscaled(plain.map((frequency) => f32(frequency / f32(factor))));
    }
    case "llama3": {
      const scaling = parseConfig(llama3Schema, settings);
      return unscaled(plain.map((frequency) => scaleAsLlama3(frequency, scaling)));
    }
    case "yarn":
      return scaleAsYarn(periods, parseConfig(yarnSchema, settings), contextLength);
  }
}

/** Slows the long waves by `factor`, keeps the short ones, and blends those between. */
function scaleAsLlama3(frequency: number, scaling: z.output<typeof llama3Schema>): number {
  const { low_freq_factor: low, high_freq_factor: high, original_max_position_embeddings: context } = scaling;
  const factor = f32(scaling.factor);
  // PyTorch divides a number by a tensor as the number times the tensor's reciprocal.
  const wavelength = f32(f32(1 / frequency) * f32(2 * Math.PI));
  if (wavelength > f32(context / low)) return f32(frequency / factor);
  if (wavelength < f32(context / high)) return frequency;
  const turns = f32(f32(1 / wavelength) * context);
  const blend = f32(f32(turns - f32(low)) / f32(high - low));
  return f32(f32(f32(f32(1 - blend) * frequency) / factor) + f32(blend * frequency));
}

/**
 * YaRN (Peng et al., 2023, arXiv:2309.00071): blends each pair by how often it turns in the original
 * context, and sharpens the softmax. `periods` are positions per radian.
 */
function scaleAsYarn(periods: number[], yarn: z.output<typeof yarnSchema>, contextLength: number): Rope {
  const original = yarn.original_max_position_embeddings;
  const factor = yarn.factor ?? contextLength / original;
  const pairThatTurns = (turns: number) =>
    (periods.length * Math.log(original / (turns * 2 * Math.PI))) / Math.log(yarn.rope_theta);
  const [fast, slow] = [pairThatTurns(yarn.beta_fast || 32), pairThatTurns(yarn.beta_slow || 1)];
  const first = Math.max(yarn.truncate ? Math.floor(fast) : fast, 0);
  const last = Math.min(yarn.truncate ? Math.ceil(slow) : slow, 2 * periods.length - 1);
  const inverseFrequencies = periods.map((period, pair) => {
    const ramp = f32(f32(pair - f32(first)) / f32(last - first || 0.001));
    const kept = f32(1 - Math.min(Math.max(ramp, 0), 1));
    const slowed = f32(1 / f32(f32(factor) * period));
    return f32(f32(slowed * f32(1 - kept)) + f32(f32(1 / period) * kept));
  });

  const sharpening = (strength: number) => 1 + 0.1 * strength * Math.log(Math.max(factor, 1));
  const { mscale: rotated, mscale_all_dim: all } = yarn;
  return {
    inverseFrequencies,
    scale: yarn.attention_factor ?? (rotated && all ? sharpening(rotated) / sharpening(all) : sharpening(1)),
    latentScale: sharpening(all ?? 0) ** 2,
    // Qwen's recipe for a long context adds YaRN, and leaves max_position_embeddings as it was.
    contextLength: Math.max(contextLength, Math.floor(original * factor)),
  };
}
