import { REASONING_MODES } from "../chat/reasoning-mode.js";
import { choice, count, nonNegative, option, positive, real, text, texts, toggle } from "./define.js";
import { append } from "./describe.js";

const beta = real("a number from 0 to below 1", (value) => value >= 0 && value < 1);

/** A role's adapter is saved in a folder of its name. With no dot, that cannot be one of a model's files. */
export const ROLE_FOLDER = /^[A-Za-z0-9][\w-]{0,63}$/;
const ranks = count().max(4096, { error: "must be 4096 or less" });
const roleNames = texts().refine((roles) => roles.every((role) => ROLE_FOLDER.test(role)), {
  error: "must be usable as a folder's name: up to 64 letters, digits, - and _",
});

/** Which model to load, and how. */
export const modelOptions = {
  modelPath: option(text(), {
    flags: ["--ckpt", "--model-path"],
    value: "MODEL",
    help: "A model or adapter folder, a Hub id or a built-in model such as tiny",
  }),
  backend: option(text().optional(), {
    value: "NAME",
    help: "The backend that runs the model",
    unset: "the best usable one",
  }),
  baseUrl: option(text().optional(), {
    value: "URL",
    help: "The address of a backend that runs elsewhere",
    unset: "the backend's own",
    mayChange: true,
    secret: true,
  }),
  dtype: option(choice("bfloat16", "float32").default("bfloat16"), {
    value: "TYPE",
    help: "Compute precision: bfloat16 or float32",
  }),
  quantize: option(choice("nf4", "none").optional(), {
    value: "FORM",
    help: "Keep the frozen base's linear layers in 4 bits: nf4 or none",
    unset: "none, or as the adapter was trained",
  }),
  baseCkpt: option(text().optional(), {
    value: "MODEL",
    help: "The base of the adapter that --ckpt names",
    unset: "the one that the adapter names",
  }),
  threads: option(count().max(1024, { error: "must be 1024 or less" }).optional(), {
    value: "N",
    help: "CPU threads, for each rank",
    unset: "every usable core",
    mayChange: true,
  }),
  worldSize: option(ranks.optional(), {
    value: "N",
    help: "How many ranks run the model, each a process with a GPU or cores of its own",
    unset: "as many as mpirun or srun started, or else --tp-size",
    mayChange: true,
  }),
  tpSize: option(ranks.default(1), {
    value: "N",
    help: "How many ranks split each copy of the model between them",
    mayChange: true,
  }),
  seed: option(count(0).default(0), { value: "N", help: "Decides the data order and every sampled token" }),
  maxContextLen: option(count(2).optional(), {
    value: "N",
    help: "The most tokens in a prompt and its reply together",
    unset: "the model's context",
  }),
  maxBatchTokens: option(count().optional(), {
    value: "N",
    help: "The most tokens in one pass; lower it to save memory",
    unset: "chosen by the backend",
  }),
  maxCachedTokens: option(count().optional(), {
    value: "N",
    help: "Caps the KV cache, though not below one context, to leave memory for another model",
    unset: "chosen by the backend",
    mayChange: true,
  }),
  maxImageTokens: option(count().optional(), {
    value: "N",
    help: "Scale an image down to at most this many tokens",
    unset: "4096, or the model's limit if less",
  }),
  maxImagePixels: option(count().optional(), {
    value: "N",
    help: "Refuse an image of more pixels than this",
    unset: "8192 × 8192",
    mayChange: true,
  }),
  maxImageBytes: option(count().optional(), {
    value: "N",
    help: "Refuse an image whose file is larger than this",
    unset: "32 MiB",
    mayChange: true,
  }),
  disableThinking: option(toggle(), { help: "Ask the chat template for replies without thinking" }),
  reasoningMode: option(choice(...REASONING_MODES).optional(), {
    value: "MODE",
    help: "Ask the chat template for no thinking, or for this much: disabled, low, medium or high",
    unset: "as the template does",
  }),
};

/** Training an adapter instead of the whole model. */
export const loraOptions = {
  loraRank: option(count().optional(), {
    value: "N",
    help: "Train a LoRA adapter of this rank on every linear layer",
    unset: "train the whole model",
  }),
  loraAlpha: option(positive.optional(), {
    value: "X",
    help: "The adapter's output is scaled by this over the rank",
    unset: "2 × the rank",
  }),
  loraRoles: option(roleNames, {
    flags: ["--lora-role"],
    value: "ROLE",
    help: "A role that trains an adapter of its own",
    repeat: append,
  }),
};

/** The models that a method may use beside the policy. */
export const companionOptions = {
  refCkpt: option(text().optional(), {
    value: "MODEL",
    help: "The reference model, for DPO and the KL penalty",
    unset: "the starting weights",
  }),
  teacherCkpt: option(text().optional(), { value: "MODEL", help: "The teacher, for distillation" }),
  criticCkpt: option(text().optional(), {
    value: "MODEL",
    help: "What the critic starts from: a language model or a sequence classifier",
    unset: "the starting weights",
  }),
};

/** AdamW and its learning-rate schedule. */
export const optimizerOptions = {
  learningRate: option(nonNegative.optional(), {
    flags: ["--lr"],
    value: "X",
    help: "Learning rate",
    unset: "1e-6; 1e-4 with LoRA",
  }),
  lrDecayStyle: option(choice("constant", "linear", "cosine").default("constant"), {
    value: "STYLE",
    help: "How the rate falls after the warm-up: constant, linear or cosine",
  }),
  minLr: option(nonNegative.default(0), { value: "X", help: "The rate that the decay ends at" }),
  warmupSteps: option(count(0).default(0), { value: "N", help: "Steps over which the rate first rises" }),
  weightDecay: option(nonNegative.default(0.01), { value: "X", help: "AdamW's weight decay" }),
  adamBeta1: option(beta.default(0.9), { value: "X", help: "AdamW's first beta" }),
  adamBeta2: option(beta.default(0.999), { value: "X", help: "AdamW's second beta" }),
  gradClipNorm: option(nonNegative.default(1), {
    value: "X",
    help: "The largest gradient norm; 0 turns clipping off",
  }),
  trainVision: option(toggle(), {
    negation: "--no-train-vision",
    help: "Train a vision model's tower too. It is frozen otherwise, and always with LoRA",
  }),
  adam8bit: option(toggle(), {
    flags: ["--adam-8bit"],
    negation: "--no-adam-8bit",
    help: "Keep AdamW's moments in 8 bits, to save memory",
  }),
  activationCheckpointing: option(toggle().unwrap().optional(), {
    negation: "--no-activation-checkpointing",
    help: "Recompute activations in the backward pass, to save memory",
    unset: "on when memory is short",
    mayChange: true,
  }),
  shardWeights: option(toggle(), {
    negation: "--no-shard-weights",
    help: "Shard the weights among the model's copies too while training, to save memory",
    mayChange: true,
  }),
  miniBs: option(count().optional(), {
    value: "N",
    help: "The most sequences in one pass",
  }),
};
