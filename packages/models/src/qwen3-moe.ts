import { z } from "zod";
import {
  type GraphBuilder,
  InputError,
  type ModelAdapter,
  type ModelGraph,
  modelAdapter,
} from "../../core/src/index.js";
import { expertCount, parseConfig, size } from "./config.js";
import { buildDecoder, type DecoderVariant, decoderSchema } from "./decoder.js";
import { type ExpertSizes, expertWeights } from "./expert-weights.js";
import { windowOf } from "./windows.js";

/** The settings of Qwen3-MoE, with the defaults of transformers. */
export const qwen3MoeSchema = decoderSchema.extend({
  intermediate_size: size.default(6144),
  num_key_value_heads: size.default(4),
  max_position_embeddings: size.default(32_768),
  attention_bias: z.boolean().default(false),
  use_sliding_window: z.boolean().default(false),
  sliding_window: z.int().nullable().default(4096),
  num_experts: expertCount.default(128),
  // This is what transformers 5 saves `num_experts` as.
  num_local_experts: expertCount.optional(),
  num_experts_per_tok: size.default(8),
  moe_intermediate_size: size.default(768),
  norm_topk_prob: z.boolean().default(false),
  decoder_sparse_step: size.default(1),
  mlp_only_layers: z.array(z.int()).nullish(),
});

/** Each token's likeliest experts, weighted by the router's softmax. A config may keep some layers dense. */
export function qwen3MoeMlp(
  config: z.output<typeof qwen3MoeSchema>,
  published: ExpertSizes["published"],
): DecoderVariant["mlp"] {
  const { num_experts_per_tok: topK, moe_intermediate_size: inner } = config;
  const experts = config.num_local_experts ?? config.num_experts;
  return (decoder, name, x, layer) => {
    const isSparse = experts > 0 && (layer + 1) % config.decoder_sparse_step === 0;
    if (!isSparse || config.mlp_only_layers?.includes(layer)) return decoder.mlp(name, x);
    if (topK > experts)
      throw new InputError(`num_experts_per_tok (${topK}) must be at most num_experts (${experts}).`);

    const { graph } = decoder;
    const router = graph.weight(`${name}.gate.weight`, [experts, x.width], { auxiliary: true });
    const routes = graph.route(graph.linear(x, router), { topK, normalise: config.norm_topk_prob });
    const { gate, up, down } = expertWeights(graph, `${name}.experts`, {
      experts,
      width: x.width,
      inner,
      published,
    });
    const hidden = graph.activation(
      "silu",
      graph.expertLinear(x, routes, gate.weight),
      graph.expertLinear(x, routes, up.weight),
    );
    return graph.combine(graph.expertLinear(hidden, routes, down.weight), routes);
  };
}

/** Qwen3 with a mixture of experts for its MLP. No loss that balances their load is added. */
@modelAdapter("qwen3_moe")
export class Qwen3Moe implements ModelAdapter {
  build(json: unknown, graph: GraphBuilder): ModelGraph {
    const config = parseConfig(qwen3MoeSchema, json);
    return buildDecoder(graph, config, {
      queryKeyNorm: true,
      queryKeyValueBias: config.attention_bias,
      outputBias: config.attention_bias,
      // Unlike dense Qwen3, it gives a window to every layer or to none.
      attention: (decoder, name, x, layer) =>
        decoder.attention(name, x, { window: windowOf(decoder, config, layer, config.use_sliding_window) }),
      mlp: qwen3MoeMlp(config, "separate"),
    });
  }
}
