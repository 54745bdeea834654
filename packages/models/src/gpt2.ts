import { z } from "zod";
import {
  type GraphBuilder,
  type ModelAdapter,
  type ModelGraph,
  modelAdapter,
  type Value,
} from "../../core/src/index.js";
import { divide, layerCount, only, parseConfig, size } from "./config.js";

const gpt2Schema = z.object({
  vocab_size: size.default(50_257),
  n_positions: size.default(1024),
  n_embd: size.default(768),
  n_layer: layerCount.default(12),
  n_head: size.default(12),
  n_inner: size.nullish(),
  layer_norm_epsilon: z.number().nonnegative().default(1e-5),
  activation_function: only("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
  scale_attn_weights: z.boolean().default(true),
  scale_attn_by_inverse_layer_idx: z.boolean().default(false),
  add_cross_attention: only(false),
  tie_word_embeddings: z.boolean().default(true),
});

/** GPT-2: learned positions, then pre-norm layers of attention and a GELU MLP. Dropout is never applied. */
@modelAdapter("gpt2")
export class Gpt2 implements ModelAdapter {
  build(json: unknown, graph: GraphBuilder): ModelGraph {
    const config = parseConfig(gpt2Schema, json);
    const width = config.n_embd;
    const headSize = divide(config, "n_embd", "n_head");

    // The original checkpoints leave the `transformer.` prefix out.
    const weight = (name: string, shape: number[], transposed = false) =>
      graph.weight(`transformer.${name}`, shape, { transposed, aliases: [name] });

    const norm = (name: string, x: Value) => {
      const gain = weight(`${name}.weight`, [width]);
      return graph.layerNorm(x, gain, weight(`${name}.bias`, [width]), config.layer_norm_epsilon);
    };

    const linear = (name: string, x: Value, outputs: number) =>
      graph.linear(x, weight(`${name}.weight`, [outputs, x.width], true), weight(`${name}.bias`, [outputs]));

    const attention = (name: string, x: Value, depth: number) => {
      const joined = linear(`${name}.c_attn`, x, 3 * width);
      const [query, key, value] = [0, 1, 2].map((part) => graph.slice(joined, part * width, width));
      let scale = config.scale_attn_weights ? headSize ** -0.5 : 1;
      if (config.scale_attn_by_inverse_layer_idx) scale /= depth;
      return linear(`${name}.c_proj`, graph.attention(query, key, value, { headSize, scale }), width);
    };

    const mlp = (name: string, x: Value) => {
      const inner = linear(`${name}.c_fc`, x, config.n_inner ?? 4 * width);
      return linear(`${name}.c_proj`, graph.activation("geluTanh", inner), width);
    };

    const tokens = weight("wte.weight", [config.vocab_size, width]);
    const positions = weight("wpe.weight", [config.n_positions, width]);

    let x = graph.add(graph.embed(tokens), graph.embed(positions, "position"));
    for (let index = 0; index < config.n_layer; index++) {
      const layer = `h.${index}`;
      x = graph.add(x, attention(`${layer}.attn`, norm(`${layer}.ln_1`, x), index + 1));
      x = graph.add(x, mlp(`${layer}.mlp`, norm(`${layer}.ln_2`, x)));
    }
    return graph.finish({
      hidden: norm("ln_f", x),
      head: config.tie_word_embeddings ? tokens : graph.weight("lm_head.weight", tokens.shape),
      contextLength: config.n_positions,
    });
  }
}
