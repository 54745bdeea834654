import { z } from "zod";
import {
  type GraphBuilder,
  InputError,
  type ModelAdapter,
  type ModelGraph,
  modelAdapter,
  type RopeAxis,
} from "../../core/src/index.js";
import { expertCount, only, parseConfig, size } from "./config.js";
import { buildDecoder, type DecoderConfig, type DecoderVariant, decoderSchema } from "./decoder.js";
import { qwen3MoeMlp, qwen3MoeSchema } from "./qwen3-moe.js";
import { buildTower, towerSchema } from "./qwen3-vl-tower.js";

const textFields = {
  max_position_embeddings: size.default(128_000),
  rope_theta: z.number().positive().default(500_000),
  attention_bias: z.boolean().default(false),
};

const wholeSchema = z.object({
  vision_config: towerSchema,
  image_token_id: z.int().nonnegative().default(151_655),
  tie_word_embeddings: z.boolean().optional(),
});
const denseSchema = wholeSchema.extend({
  text_config: decoderSchema.extend({ ...textFields, head_dim: size.default(128) }),
});
const moeSchema = wholeSchema.extend({
  text_config: qwen3MoeSchema.extend({
    ...textFields,
    intermediate_size: size.default(5632),
    num_key_value_heads: size.default(16),
    num_experts: expertCount.default(60),
    num_experts_per_tok: size.default(4),
    moe_intermediate_size: size.default(1408),
    norm_topk_prob: only(true),
    use_sliding_window: only(false),
  }),
});

const count = z.int().nonnegative();
const sectionsSchema = z.object({ mrope_section: z.tuple([count, count, count]).default([24, 20, 20]) });

type Config = z.output<typeof wholeSchema> & { text_config: DecoderConfig & { attention_bias: boolean } };

/** Interleaved multimodal rope: the axes take turns, until the row and column have had their sections. */
function axesOf(text: DecoderConfig, pairs: number): RopeAxis[] {
  const { mrope_section } = parseConfig(sectionsSchema, { ...text.rope_parameters, ...text.rope_scaling });
  const [, rows, columns] = mrope_section;
  return Array.from({ length: pairs }, (_, pair) => {
    if (pair % 3 === 1 && pair < 3 * rows) return "row";
    return pair % 3 === 2 && pair < 3 * columns ? "column" : "time";
  });
}

/** Qwen3, whose image tokens come from a vision tower. DeepStack adds more of it to the first layers. */
function buildQwen3Vl(graph: GraphBuilder, config: Config, mlp?: DecoderVariant["mlp"]): ModelGraph {
  const { text_config: text, vision_config: vision, image_token_id: imageToken } = config;
  if (vision.out_hidden_size !== text.hidden_size) {
    throw new InputError(`out_hidden_size (${vision.out_hidden_size}) must equal the text's hidden_size.`);
  }
  if (imageToken >= text.vocab_size) throw new InputError(`image_token_id (${imageToken}) is not a token.`);
  const [embedding, ...deepStack] = buildTower(graph, vision, imageToken);
  const tied = config.tie_word_embeddings ?? text.tie_word_embeddings;
  const variant: DecoderVariant = {
    prefix: "model.language_model",
    queryKeyNorm: true,
    queryKeyValueBias: text.attention_bias,
    outputBias: text.attention_bias,
    mlp,
    angles: ({ inverseFrequencies: rates, scale }) =>
      graph.ropeAngles(rates, scale, axesOf(text, rates.length)),
    afterEmbedding: (x) => graph.placeImages(x, embedding, "replace"),
    afterLayer: (x, layer) => (layer < deepStack.length ? graph.placeImages(x, deepStack[layer], "add") : x),
  };
  return buildDecoder(graph, { ...text, tie_word_embeddings: tied }, variant);
}

/** Dense Qwen3-VL. */
@modelAdapter("qwen3_vl")
export class Qwen3Vl implements ModelAdapter {
  build(json: unknown, graph: GraphBuilder): ModelGraph {
    return buildQwen3Vl(graph, parseConfig(denseSchema, json));
  }
}

/** Qwen3-VL with Qwen3-MoE's experts, whose weights are always renormalised. */
@modelAdapter("qwen3_vl_moe")
export class Qwen3VlMoe implements ModelAdapter {
  build(json: unknown, graph: GraphBuilder): ModelGraph {
    const config = parseConfig(moeSchema, json);
    return buildQwen3Vl(graph, config, qwen3MoeMlp(config.text_config, "transposed"));
  }
}
