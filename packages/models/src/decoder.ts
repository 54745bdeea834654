import { z } from "zod";
import type { GraphBuilder, ModelGraph, Value } from "../../core/src/index.js";
import { divide, layerCount, only, size } from "./config.js";
import { type Rope, readRope, ropeFields } from "./rope.js";

/** The settings that Llama and Qwen share, with the defaults of transformers. */
export const decoderSchema = z.object({
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: layerCount,
  num_attention_heads: size,
  num_key_value_heads: size.nullish(),
  head_dim: size.nullish(),
  max_position_embeddings: size.default(2048),
  rms_norm_eps: z.number().nonnegative().default(1e-6),
  hidden_act: only("silu", "swish"),
  tie_word_embeddings: z.boolean().default(false),
  ...ropeFields,
});

/** A config that `decoderSchema` has read. */
export type DecoderConfig = z.output<typeof decoderSchema>;

/** How one family differs from the plainest Llama. A `name` is the module's, such as `model.layers.0.mlp`. */
export interface DecoderVariant {
  /** What the names of all weights but the head's begin with. It is `model` by default. */
  readonly prefix?: string;
  readonly queryKeyValueBias?: boolean;
  readonly outputBias?: boolean;
  readonly mlpBias?: boolean;
  /** An RMS norm on each head's query and key, before rope. */
  readonly queryKeyNorm?: boolean;
  /** Takes the place of the angles of each token's position. */
  readonly angles?: (rope: Rope) => Value;
  /** Takes the place of `Decoder.attention`. */
  readonly attention?: (decoder: Decoder, name: string, x: Value, layer: number) => Value;
  /** Takes the place of `Decoder.mlp`. */
  readonly mlp?: (decoder: Decoder, name: string, x: Value, layer: number) => Value;
  /** Changes the residual stream before the first layer. */
  readonly afterEmbedding?: (x: Value) => Value;
  /** Changes the residual stream after a layer. */
  readonly afterLayer?: (x: Value, layer: number) => Value;
}

/** The parts of a Llama layer, from which a variant can draw its own. */
export class Decoder {
  readonly headSize: number;
  readonly rope: Rope;
  /** The cosines and sines that every layer's rope takes. */
  readonly angles: Value;

  constructor(
    readonly graph: GraphBuilder,
    private readonly config: DecoderConfig,
    private readonly variant: DecoderVariant,
  ) {
    this.headSize = config.head_dim ?? divide(config, "hidden_size", "num_attention_heads");
    this.rope = readRope(config, this.headSize);
    this.angles =
      variant.angles?.(this.rope) ?? graph.ropeAngles(this.rope.inverseFrequencies, this.rope.scale);
  }

  /** An RMS norm of each stretch of `length` columns. */
  norm(name: string, x: Value, length = x.width): Value {
    return this.graph.rmsNorm(x, this.graph.weight(`${name}.weight`, [length]), this.config.rms_norm_eps);
  }

  /** A linear layer. */
  linear(name: string, x: Value, outputs: number, biased?: boolean): Value {
    const { graph } = this;
    const weight = graph.weight(`${name}.weight`, [outputs, x.width]);
    return graph.linear(x, weight, biased ? graph.weight(`${name}.bias`, [outputs]) : undefined);
  }

  /** Grouped-query attention with rope. `options` go to `graph.attention`. */
  attention(name: string, x: Value, options?: Partial<Parameters<GraphBuilder["attention"]>[3]>): Value {
    const { graph, config, variant, headSize, angles } = this;
    const heads = config.num_attention_heads;
    const keyHeads = config.num_key_value_heads ?? heads;
    divide({ ...config, num_key_value_heads: keyHeads }, "num_attention_heads", "num_key_value_heads");
    let query = this.linear(`${name}.q_proj`, x, heads * headSize, variant.queryKeyValueBias);
    let key = this.linear(`${name}.k_proj`, x, keyHeads * headSize, variant.queryKeyValueBias);
    const value = this.linear(`${name}.v_proj`, x, keyHeads * headSize, variant.queryKeyValueBias);
    if (variant.queryKeyNorm) {
      query = this.norm(`${name}.q_norm`, query, headSize);
      key = this.norm(`${name}.k_norm`, key, headSize);
    }
    [query, key] = [graph.rope(query, angles), graph.rope(key, angles)];
    const mixed = graph.attention(query, key, value, { headSize, ...options });
    return this.linear(`${name}.o_proj`, mixed, x.width, variant.outputBias);
  }

  /** A SwiGLU MLP that is `inner` wide inside. */
  mlp(name: string, x: Value, inner = this.config.intermediate_size): Value {
    const { mlpBias } = this.variant;
    const gate = this.linear(`${name}.gate_proj`, x, inner, mlpBias);
    const up = this.linear(`${name}.up_proj`, x, inner, mlpBias);
    return this.linear(`${name}.down_proj`, this.graph.activation("silu", gate, up), x.width, mlpBias);
  }
}

/** The Llama decoder: pre-norm layers of grouped-query attention with rope, and a SwiGLU MLP. */
export function buildDecoder(
  graph: GraphBuilder,
  config: DecoderConfig,
  variant: DecoderVariant,
): ModelGraph {
  const {
    prefix = "model",
    attention = (decoder, name, x) => decoder.attention(name, x),
    mlp = (decoder, name, x) => decoder.mlp(name, x),
    afterEmbedding = (x) => x,
    afterLayer = (x) => x,
  } = variant;
  const tied = config.tie_word_embeddings;
  const table = [config.vocab_size, config.hidden_size];
  // Some tools keep the head's name, and not the embedding's, when they store a tied pair once.
  const embedding = graph.weight(`${prefix}.embed_tokens.weight`, table, {
    aliases: tied ? ["lm_head.weight"] : [],
  });
  const decoder = new Decoder(graph, config, variant);

  let x = afterEmbedding(graph.embed(embedding));
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const name = `${prefix}.layers.${layer}`;
    const norm = (own: string) => decoder.norm(`${name}.${own}`, x);
    x = graph.add(x, attention(decoder, `${name}.self_attn`, norm("input_layernorm"), layer));
    x = graph.add(x, mlp(decoder, `${name}.mlp`, norm("post_attention_layernorm"), layer));
    x = afterLayer(x, layer);
  }
  return graph.finish({
    hidden: decoder.norm(`${prefix}.norm`, x),
    head: tied ? embedding : graph.weight("lm_head.weight", table),
    contextLength: decoder.rope.contextLength,
  });
}
