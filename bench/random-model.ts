import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import {
  builtinModel,
  type ModelFiles,
  type ModelSource,
  openModel,
  Registry,
  randomKey,
  type WeightReader,
  type WeightSpec,
  writeModelFolder,
} from "espalier-rl";
import {
  headSizeOf,
  MIXTURE_SHAPES,
  QUICK_SHAPE,
  QWEN3_8B,
  QWEN3_06B,
  REHEARSAL_SHAPE,
  type Shape,
  SMOLLM2_135M,
} from "./shape.js";

const ARCHITECTURES = {
  llama: "LlamaForCausalLM",
  qwen3: "Qwen3ForCausalLM",
  qwen3_moe: "Qwen3MoeForCausalLM",
};
const END_TOKEN = "<|endoftext|>";
/** A large weight repeats after this many numbers. It is prime, so no two rows are the same. */
const PERIOD = 1_000_003;

for (const shape of [SMOLLM2_135M, QUICK_SHAPE, QWEN3_06B, QWEN3_8B, REHEARSAL_SHAPE, ...MIXTURE_SHAPES]) {
  builtinModel(shape.name)(
    class RandomModel {
      files(): ModelFiles {
        return {
          name: shape.name,
          readText: async (file) => textFile(shape, file),
          openWeights: async () => randomWeights(),
        };
      }
    },
  );
}

/** A shape with random weights and a made-up tokenizer, so that the benchmark needs no download. */
export function openRandomModel(registry: Registry, shape = SMOLLM2_135M): Promise<ModelSource> {
  return openModel(shape.name, registry);
}

/** The random model as a Hugging Face folder under `cache`, which is written on first use. */
export async function randomModelFolder(cache: string, shape = SMOLLM2_135M): Promise<string> {
  const folder = join(cache, shape.name);
  if (existsSync(folder)) return folder;
  await mkdir(cache, { recursive: true });
  const unfinished = await mkdtemp(`${folder}-`);
  try {
    const source = await openRandomModel(new Registry(), shape);
    await writeModelFolder(unfinished, source, { dtype: "bfloat16", read: randomWeights().read });
    await rename(unfinished, folder);
  } finally {
    await rm(unfinished, { recursive: true, force: true });
  }
  return folder;
}

function textFile(shape: Shape, file: string): string | undefined {
  if (file === "config.json") return JSON.stringify(configOf(shape));
  if (file === "tokenizer.json") return JSON.stringify(tokenizer(shape));
  if (file !== "tokenizer_config.json") return undefined;
  return JSON.stringify({
    tokenizer_class: "PreTrainedTokenizerFast",
    eos_token: END_TOKEN,
    pad_token: END_TOKEN,
  });
}

/** A shape's `config.json`. */
export function configOf(shape: Shape) {
  return {
    architectures: [ARCHITECTURES[shape.family ?? "llama"]],
    model_type: shape.family ?? "llama",
    vocab_size: shape.vocabulary,
    hidden_size: shape.hidden,
    intermediate_size: shape.intermediate,
    num_hidden_layers: shape.layers,
    num_attention_heads: shape.heads,
    num_key_value_heads: shape.keyValueHeads,
    head_dim: headSizeOf(shape),
    max_position_embeddings: 8192,
    rms_norm_eps: 1e-5,
    rope_theta: 100_000,
    tie_word_embeddings: !shape.untied,
    bos_token_id: null,
    eos_token_id: 0,
    pad_token_id: null,
    ...(shape.experts && {
      num_experts: shape.experts.count,
      num_experts_per_tok: shape.experts.chosen,
      moe_intermediate_size: shape.intermediate,
      norm_topk_prob: true,
    }),
  };
}

/** The end token, the 256 bytes, and then words such as ` abcd`, each of which is always one token. */
function tokenizer({ vocabulary }: Shape) {
  let spare = 0x100;
  const bytes = Array.from({ length: 256 }, (_, byte) => {
    const printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    return String.fromCharCode(printable ? byte : spare++);
  });
  const letter = (index: number) => String.fromCharCode(0x61 + (Math.floor(index) % 26));
  const word = (index: number) => [3, 2, 1, 0].map((place) => letter(index / 26 ** place)).join("");
  const words = Array.from({ length: vocabulary - 257 }, (_, index) => bytes[0x20] + word(index));
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  return {
    version: "1.0",
    added_tokens: [{ id: 0, content: END_TOKEN, special: true, ...matching }],
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: {
      type: "BPE",
      ignore_merges: true,
      vocab: Object.fromEntries([END_TOKEN, ...bytes, ...words].map((piece, id) => [piece, id])),
      merges: [],
    },
  };
}

/** Makes only the rows that are asked for, so that a model far larger than memory can be loaded. */
function randomWeights(): Required<Omit<WeightReader, "stored">> {
  let last: { name: string; period: Float32Array } | undefined;
  const readRows = async ({ name, shape }: WeightSpec, firstRow: number, rows: number) => {
    if (shape.length === 1) return new Float32Array(rows).fill(1);
    if (last?.name !== name) last = { name, period: noise(name, Math.min(PERIOD, shape[0] * shape[1])) };
    const values = new Float32Array(rows * shape[1]);
    for (let done = 0; done < values.length; ) {
      const start = (firstRow * shape[1] + done) % PERIOD;
      const stretch = last.period.subarray(start, start + values.length - done);
      values.set(stretch, done);
      done += stretch.length;
    }
    return values;
  };
  return { read: (weight) => readRows(weight, 0, weight.shape[0]), readRows, close: async () => {} };
}

/** Uniform, with a deviation of 0.02. Xorshift, because the keyed generator is slow at this many draws. */
function noise(name: string, length: number): Float32Array {
  const values = new Float32Array(length);
  let state = randomKey(name)[0] | 1;
  for (let i = 0; i < length; i++) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    values[i] = (0.07 * state) / 2 ** 32;
  }
  return values;
}
