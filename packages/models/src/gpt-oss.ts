import { z } from "zod";
import {
  type GraphBuilder,
  InputError,
  type ModelAdapter,
  type ModelGraph,
  modelAdapter,
  type Value,
} from "../../core/src/index.js";
import { expertCount, parseConfig, size } from "./config.js";
import { buildDecoder, type Decoder, decoderSchema } from "./decoder.js";
import { expertWeights } from "./expert-weights.js";
import { layerTypes, windowOf } from "./windows.js";

const DEFAULT_ROPE = {
  rope_type: "yarn",
  factor: 32,
  truncate: false,
  original_max_position_embeddings: 4096,
};

const gptOssSchema = decoderSchema.extend({
  head_dim: size.nullable().default(64),
  num_key_value_heads: size.nullable().default(8),
  max_position_embeddings: size.default(131_072),
  rms_norm_eps: z.number().nonnegative().default(1e-5),
  rope_theta: z.number().positive().default(150_000),
  attention_bias: z.boolean().default(true),
  sliding_window: z.int().nullable().default(128),
  layer_types: layerTypes,
  num_local_experts: expertCount.positive(),
  num_experts_per_tok: size.default(4),
  swiglu_alpha: z.number().default(1.702),
  swiglu_limit: z.number().positive().default(7),
});

/** gpt-oss: attention with sinks, which slides in every other layer, then experts with a clamped SwiGLU. */
@modelAdapter("gpt_oss")
export class GptOss implements ModelAdapter {
  build(json: unknown, graph: GraphBuilder): ModelGraph {
    const config = parseConfig(gptOssSchema, json);
    config.rope_parameters ??= DEFAULT_ROPE;
    const { num_local_experts: experts, num_experts_per_tok: topK, hidden_size: width } = config;
    if (topK > experts) {
      throw new InputError(`num_experts_per_tok (${topK}) must be at most num_local_experts (${experts}).`);
    }

    const attention = (decoder: Decoder, name: string, x: Value, layer: number) =>
      decoder.attention(name, x, {
        window: windowOf(decoder, config, layer, layer % 2 === 0),
        sinks: graph.weight(`${name}.sinks`, [config.num_attention_heads]),
      });

    const mlp = (_: Decoder, name: string, x: Value) => {
      const router = graph.weight(`${name}.router.weight`, [experts, width], { auxiliary: true });
      const scores = graph.linear(x, router, graph.weight(`${name}.router.bias`, [experts]));
      const routes = graph.route(scores, { topK, normalise: true });
      const sizes = { experts, width, inner: config.intermediate_size, published: "interleaved" } as const;
      const { gate, up, down } = expertWeights(graph, `${name}.experts`, sizes);
      const inner = graph.clampedSwiglu(
        graph.expertLinear(x, routes, gate.weight, gate.bias),
        graph.expertLinear(x, routes, up.weight, up.bias),
        { steepness: config.swiglu_alpha, limit: config.swiglu_limit },
      );
      return graph.combine(graph.expertLinear(inner, routes, down.weight, down.bias), routes);
    };

    const biased = config.attention_bias;
    return buildDecoder(graph, config, { queryKeyValueBias: biased, outputBias: biased, attention, mlp });
  }
}
