import { z } from "zod";
import {
  type GraphBuilder,
  type ImageFeatures,
  InputError,
  type RopeAxis,
  TowerBuilder,
  type Value,
} from "../../core/src/index.js";
import { divide, layerCount, only, size } from "./config.js";
import { readRope } from "./rope.js";

/** Qwen3-VL's `vision_config`, with the defaults of transformers. */
export const towerSchema = z.object({
  depth: layerCount.default(27),
  hidden_size: size.default(1152),
  hidden_act: only("gelu_pytorch_tanh", "gelu_new"),
  intermediate_size: size.default(4304),
  num_heads: size.default(16),
  in_channels: size.max(16).default(3),
  patch_size: size.max(128).default(16),
  spatial_merge_size: size.max(16).default(2),
  temporal_patch_size: size.max(16).default(2),
  out_hidden_size: size.default(3584),
  num_position_embeddings: size.default(2304),
  deepstack_visual_indexes: z.array(z.int().nonnegative()).default([8, 16, 24]),
  rope_parameters: z
    .object({ rope_type: only("axial", "default"), rope_theta: z.number().positive().default(10_000) })
    .nullish(),
});

type TowerConfig = z.output<typeof towerSchema>;

/** What Qwen's processor in transformers assumes, and the settings that Qwen3-VL is published with. */
export const processorDefaults = {
  unstated: {
    minPixels: 56 * 56,
    maxPixels: 28 * 28 * 1280,
    mean: [0.48145466, 0.4578275, 0.40821073],
    std: [0.26862954, 0.26130258, 0.27577711],
  },
  withoutFile: { minPixels: 256 ** 2, maxPixels: 4096 ** 2, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5] },
};

const PREFIX = "model.visual";
const EPSILON = 1e-6;

/**
 * Qwen3-VL's vision transformer (Bai et al., 2025, arXiv:2511.21631). The first of its results stands in for
 * the embedding of an image's tokens, and the others are DeepStack's, from the lowest block up.
 */
export function buildTower(graph: GraphBuilder, config: TowerConfig, imageToken: number): ImageFeatures[] {
  const { hidden_size: width, in_channels: channels, patch_size: patchSize } = config;
  const { temporal_patch_size: temporalPatchSize, spatial_merge_size: mergeSize } = config;
  const tower = new TowerBuilder(graph, {
    imageToken,
    patchSize,
    mergeSize,
    temporalPatchSize,
    channels,
    processorDefaults,
  });
  const headSize = divide(config, "hidden_size", "num_heads");
  const angles = axialAngles(tower, config, headSize);

  const bias = (name: string, length: number) => tower.weight(`${name}.bias`, [length]);
  const linear = (name: string, x: Value, outputs: number) =>
    tower.linear(x, tower.weight(`${name}.weight`, [outputs, x.width]), bias(name, outputs));
  const norm = (name: string, x: Value) =>
    tower.layerNorm(x, tower.weight(`${name}.weight`, [x.width]), bias(name, x.width), EPSILON);

  const embedPatches = (name: string, pixels: Value) => {
    // The convolution's stride is its kernel, which makes it a linear layer on each patch.
    const stored = [
      { name: `${name}.weight`, shape: [width, channels, temporalPatchSize, patchSize, patchSize] },
    ];
    return tower.linear(
      pixels,
      tower.weight(`${name}.weight`, [width, pixels.width], { stored }),
      bias(name, width),
    );
  };
  const attention = (name: string, x: Value) => {
    const joined = linear(`${name}.qkv`, x, 3 * width);
    const [query, key, value] = [0, 1, 2].map((part) => tower.slice(joined, part * width, width));
    const mixed = tower.imageAttention(tower.rope(query, angles), tower.rope(key, angles), value, {
      headSize,
    });
    return linear(`${name}.proj`, mixed, width);
  };
  const mlp = (name: string, x: Value) => {
    const inner = linear(`${name}.linear_fc1`, x, config.intermediate_size);
    return linear(`${name}.linear_fc2`, tower.activation("geluTanh", inner), width);
  };
  const project = (name: string, x: Value) =>
    linear(
      `${name}.linear_fc2`,
      tower.gelu(linear(`${name}.linear_fc1`, x, x.width)),
      config.out_hidden_size,
    );

  let x = tower.add(
    embedPatches(`${PREFIX}.patch_embed.proj`, tower.pixels()),
    tower.patchPositions(tower.weight(`${PREFIX}.pos_embed.weight`, [config.num_position_embeddings, width])),
  );
  const deepStack: Value[] = [];
  for (let index = 0; index < config.depth; index++) {
    const block = `${PREFIX}.blocks.${index}`;
    x = tower.add(x, attention(`${block}.attn`, norm(`${block}.norm1`, x)));
    x = tower.add(x, mlp(`${block}.mlp`, norm(`${block}.norm2`, x)));
    const level = config.deepstack_visual_indexes.indexOf(index);
    const merger = `${PREFIX}.deepstack_merger_list.${level}`;
    if (level >= 0) deepStack.push(project(merger, norm(`${merger}.norm`, tower.mergePatches(x))));
  }
  if (deepStack.length !== config.deepstack_visual_indexes.length) {
    throw new InputError(`deepstack_visual_indexes must be different blocks, below ${config.depth}.`);
  }
  const last = project(`${PREFIX}.merger`, tower.mergePatches(norm(`${PREFIX}.merger.norm`, x)));
  return tower.features([last, ...deepStack]);
}

/** Half of a head's pairs turn with a patch's row, and the other half, at the same rates, with its column. */
function axialAngles(tower: TowerBuilder, config: TowerConfig, headSize: number): Value {
  if (headSize % 4 !== 0)
    throw new InputError(`The vision heads' size (${headSize}) must be a multiple of 4.`);
  const plain = {
    rope_theta: config.rope_parameters?.rope_theta ?? 10_000,
    partial_rotary_factor: 1 as const,
  };
  const rates = readRope({ ...plain, max_position_embeddings: 1 }, headSize / 2).inverseFrequencies;
  const axes = (["row", "column"] satisfies RopeAxis[]).flatMap((axis) => rates.map(() => axis));
  return tower.ropeAngles([...rates, ...rates], 1, axes);
}
