import { z } from "zod";
import {
  type GraphBuilder,
  InputError,
  type ModelAdapter,
  type ModelGraph,
  modelAdapter,
  type Value,
} from "../../core/src/index.js";
import { divide, expertCount, only, parseConfig, size } from "./config.js";
import { buildDecoder, type Decoder, decoderSchema } from "./decoder.js";
import { expertWeights } from "./expert-weights.js";
import { latentAttention, latentFields } from "./latent-attention.js";

const deepseekSchema = decoderSchema.extend({
  ...latentFields,
  max_position_embeddings: size.default(4096),
  first_k_dense_replace: z.int().nonnegative().default(3),
  moe_intermediate_size: size.default(2048),
  n_routed_experts: expertCount.positive().default(256),
  n_shared_experts: expertCount.nullable().default(1),
  num_experts_per_tok: size.default(8),
  n_group: size.default(8),
  topk_group: size.default(4),
  norm_topk_prob: z.boolean().nullable().default(true),
  routed_scaling_factor: z.number().positive().default(2.5),
  // The published code reads these three, and transformers assumes them.
  scoring_func: only("sigmoid"),
  topk_method: only("noaux_tc"),
  moe_layer_freq: only(1),
});
type DeepseekConfig = z.output<typeof deepseekSchema>;

/**
 * A saved model has no layer for multi-token prediction, and transformers
 * knows Kimi's architecture only by DeepSeek's name.
 */
const savedConfig = { model_type: "deepseek_v3", num_nextn_predict_layers: 0 };

/**
 * DeepSeek-V3 (DeepSeek-AI, 2024, arXiv:2412.19437) and Kimi K2: latent attention, a few dense layers, and
 * then routed experts beside shared ones. The extra layer for multi-token prediction is never read.
 */
@modelAdapter("deepseek_v3", "kimi_k2")
export class DeepseekV3 implements ModelAdapter {
  build(json: unknown, graph: GraphBuilder): ModelGraph {
    const config = parseConfig(deepseekSchema, json);
    checkGroups(config);
    const model = buildDecoder(
      graph,
      { ...config, head_dim: config.qk_rope_head_dim },
      {
        attention: (decoder, name, x) => latentAttention(decoder, config, name, x),
        mlp: (decoder, name, x, layer) =>
          layer < config.first_k_dense_replace ? decoder.mlp(name, x) : mixture(decoder, config, name, x),
      },
    );
    return { ...model, savedConfig };
  }
}

function mixture(decoder: Decoder, config: DeepseekConfig, name: string, x: Value): Value {
  const { graph } = decoder;
  const { n_routed_experts: experts, moe_intermediate_size: inner, n_shared_experts: shared } = config;
  const router = graph.weight(`${name}.gate.weight`, [experts, x.width], { auxiliary: true });
  const routes = graph.route(graph.linear(x, router), {
    topK: config.num_experts_per_tok,
    score: "sigmoid",
    normalise: !!config.norm_topk_prob,
    scale: config.routed_scaling_factor,
    selectionBias: graph.weight(`${name}.gate.e_score_correction_bias`, [experts], {
      frozen: true,
      float32: true,
    }),
    groups: { count: config.n_group, kept: config.topk_group },
  });
  const sizes = { experts, width: x.width, inner, published: "separate" } as const;
  const { gate, up, down } = expertWeights(graph, `${name}.experts`, sizes);
  const [gates, ups] = [gate, up].map(({ weight }) => graph.expertLinear(x, routes, weight));
  const outputs = graph.expertLinear(graph.activation("silu", gates, ups), routes, down.weight);
  const routed = graph.combine(outputs, routes);
  return shared ? graph.add(routed, decoder.mlp(`${name}.shared_experts`, x, shared * inner)) : routed;
}

function checkGroups(config: DeepseekConfig): void {
  const { n_group: groups, topk_group: kept, num_experts_per_tok: topK } = config;
  const perGroup = divide(config, "n_routed_experts", "n_group");
  if (kept > groups) throw new InputError(`topk_group (${kept}) cannot be more than n_group (${groups}).`);
  if (groups > 1 && perGroup < 2) {
    throw new InputError(`n_group (${groups}) must leave each group at least two experts.`);
  }
  if (topK > kept * perGroup) {
    throw new InputError(
      `num_experts_per_tok (${topK}) is more than the ${kept * perGroup} experts that topk_group keeps.`,
    );
  }
}
