import type {
  ChatCompletion,
  ChatCompletionCreateParamsNonStreaming,
} from "openai/resources/chat/completions";
import type { RandomKey } from "../random.js";
import type { PlacedImage } from "./images.js";
import type { AdapterSource, ModelSource } from "./model.js";
import type { EnginePhaseProfile } from "./profile.js";

/** The precision that weights and cached keys are stored at for compute. Sums are always float32. */
export type Dtype = "bfloat16" | "float32";

/** A smaller form for the frozen weights of linear layers: QLoRA's 4-bit NormalFloat. */
export type Quantization = "nf4";

/**
 * A set of token ids: sorted ids, or a bitmask in which id `i` is bit `i % 32` of word `i >> 5`.
 * A set is never changed once made, and equal sets should be one object, which is then sent to a device once.
 */
export type TokenSet = { readonly ids: Int32Array } | { readonly bits: Uint32Array };

/** The distribution that a token was drawn from: the softmax of `logits / temperature` over `support`. */
export interface Distribution {
  readonly temperature: number;
  /** What a grammar, top-k and top-p kept. Without it, the whole vocabulary. */
  readonly support?: TokenSet;
  /** Top-k or top-p kept a set that the backend was not told, so the token cannot be scored. */
  readonly hasUnknownSupport?: boolean;
}

/** What a constraint says about the tokens that come next. */
export interface ConstraintStep {
  /** Tokens to append without sampling. The constraint has already accepted them. May end in a stop token. */
  readonly forced: readonly number[];
  /** What may be sampled after the forced tokens. Without it, anything. */
  readonly allowed?: TokenSet;
}

/** Limits one request's tokens. A backend calls `next`, samples, calls `accept`, and repeats. */
export interface TokenConstraint {
  /** It only keeps out ids that have no text, so a backend without `constraints` may ignore it. */
  readonly optional?: boolean;
  next(): ConstraintStep | Promise<ConstraintStep>;
  accept(token: number): void;
}

/** Stands for the episodes of one task. */
export interface SampleGroup {
  readonly size: number;
}

/** One sequence to generate. */
export interface SampleRequest {
  /** At least one token, and fewer than the model's context. */
  readonly prompt: readonly number[];
  /** The prompt's images, in order. Each lies wholly within it. */
  readonly images?: readonly PlacedImage[];
  /** Counts forced tokens too. Generation also ends at the model's context. */
  readonly maxNewTokens: number;
  /** 0 takes the likeliest token, and reports its logprob at temperature 1. */
  readonly temperature: number;
  readonly topP?: number;
  readonly topK?: number;
  /** Generation ends after any of these, which is the stream's last token. */
  readonly stopTokens: readonly number[];
  /** With a token's position, decides its random draw. */
  readonly key: RandomKey;
  readonly constraint?: TokenConstraint;
  /** How many of the likeliest tokens to report beside each sampled one. */
  readonly topLogprobs?: number;
  /**
   * One object for all the requests of `size` episodes that share a prompt. A backend with several replicas
   * keeps them on one. It must not change any result.
   */
  readonly group?: SampleGroup;
  /** It gives way to other requests, for passes and for room in the cache. Its reply is the same. */
  readonly background?: boolean;
  /**
   * Aborting makes the stream throw the signal's reason. Leaving the stream early also cancels it.
   * An interactive model counts requests with one signal as one client's, when it shares out its time.
   */
  readonly signal?: AbortSignal;
}

/** One generated token. */
export interface SampledToken {
  readonly id: number;
  /** True if the constraint chose it. Its logprob and entropy are then 0, and it has no distribution. */
  readonly forced: boolean;
  readonly logprob: number;
  /** NaN from a backend without `entropy`, here and in `TokenScores`. */
  readonly entropy: number;
  readonly weightVersion: number;
  readonly distribution?: Distribution;
  /** The likeliest tokens under the distribution, likeliest first, if the request asked for them. */
  readonly top?: readonly { readonly id: number; readonly logprob: number }[];
}

/** A sequence to score or train on. Its arrays have one length. */
export interface MaskedSequence {
  readonly tokens: readonly number[];
  /** Its images, in order. Their tokens carry no loss. The last may be cut short by the sequence's end. */
  readonly images?: readonly PlacedImage[];
  /** True where a token carries no loss. The first token has nothing before it, so its entry must be true. */
  readonly promptMask: readonly boolean[];
  /** Each loss token's distribution. Without one, temperature 1 over the whole vocabulary. */
  readonly distributions?: readonly (Distribution | undefined)[];
}

/** One entry per loss token, in the order of the sequences and then of their tokens. */
export interface TokenScores {
  readonly logprobs: Float32Array;
  readonly entropy: Float32Array;
  /**
   * From a model with a value head, whose logprobs and entropies are 0: the head's output after the tokens
   * that come before the loss token. That token is not read, so it may lie one past the context.
   */
  readonly values?: Float32Array;
  /** The number of nodes in the batch's prefix tree, or without `prefixTrees` in its sequences. */
  readonly computedTokens: number;
}

/** The loss's derivative with respect to each entry of `TokenScores`. */
export interface TokenGradients {
  readonly logprobs: Float32Array;
  readonly entropy?: Float32Array;
  readonly values?: Float32Array;
}

/** How a batch is cut into passes. These change memory use and rounding, and nothing else. */
export interface PassLimits {
  /** The most tokens in one pass. The default is the model's `maxBatchTokens`. */
  readonly maxTokens?: number;
  /** The most sequences that end in one pass. */
  readonly maxSequences?: number;
  /** Aborting ends the call between two passes, and makes it throw the signal's reason. */
  readonly signal?: AbortSignal;
}

/** The settings of one AdamW step, as `torch.optim.AdamW` defines them. */
export interface OptimizerStep {
  readonly learningRate: number;
  readonly beta1: number;
  readonly beta2: number;
  readonly epsilon: number;
  readonly weightDecay: number;
  /** The largest gradient norm. 0 turns clipping off. */
  readonly gradClipNorm: number;
}

/** An adapter to put on a frozen model. */
export interface AdapterRequest {
  readonly source: AdapterSource;
  readonly trainable: boolean;
}

/** How to load a model. */
export interface LoadOptions extends ConnectOptions {
  readonly dtype: Dtype;
  /** False keeps no master weights or optimizer state, and refuses `backward` and `step`. */
  readonly trainable: boolean;
  /** Only for a model that is not trainable itself. */
  readonly quantize?: Quantization;
  /** What `adapt` will be called with, so that room is left for it. */
  readonly adapters?: readonly AdapterRequest[];
  /** True for a model that is not expected to sample, so that no memory is set aside for that. */
  readonly scoresOnly?: boolean;
  /**
   * True for a model whose replies someone waits for. Prompts are then prefilled in short passes, and `score`
   * and `backward` let sampling run between their passes, which are short too unless `maxBatchTokens` is given.
   */
  readonly interactive?: boolean;
  /** For each rank. The default is every core that the process may use, shared among a machine's ranks. */
  readonly threads?: number;
  /** The ranks in all, and those that split one replica of the model. The first is a multiple of the second. */
  readonly worldSize?: number;
  readonly tpSize?: number;
  /** Replicas shard the weights too, except while they sample. */
  readonly shardWeights?: boolean;
  readonly maxBatchTokens?: number;
  /** Caps the cache for sampling, though not below one context. It must not change any result. */
  readonly maxCachedTokens?: number;
  /** An earlier model's `tuning`. The backend makes the same choices if it can. */
  readonly tuning?: string;
  /** Lowers the model's context. */
  readonly maxContextLength?: number;
  /** The tokens of the largest image that memory is set aside for. A larger one is refused. */
  readonly maxImageTokens?: number;
  /** Recomputes activations in the backward pass, to save memory. The default is to when memory is short. */
  readonly activationCheckpointing?: boolean;
  /** Keeps Adam's moments in 8 bits. */
  readonly adam8bit?: boolean;
  /** Records what `takeProfile` returns. It must not change any result. */
  readonly profile?: boolean;
  /** Is told of a choice that the user should know about. */
  readonly onWarning?: (text: string) => void;
}

/** What sampling is doing and has done, for a model and its adapters together. */
export interface SamplingStats {
  /** Requests that have their place in the cache, and those that wait for one. */
  readonly runningRequests: number;
  readonly waitingRequests: number;
  /** Cache slots, of one token each, that requests hold. With no request, any but 0 is a leak. */
  readonly heldSlots: number;
  /** Slots that keep a prefix for reuse, and are given up when their room is needed. */
  readonly cachedSlots: number;
  readonly freeSlots: number;
  /** Since the load: prompts' tokens that were computed, those found in the cache, and tokens drawn. */
  readonly prefilledTokens: number;
  readonly reusedTokens: number;
  readonly sampledTokens: number;
  /** How often a request gave its place in the cache to another. */
  readonly preemptions: number;
}

/** A loaded model. It sees token ids and numbers, never messages. */
export interface ModelHandle {
  /** Tells this model's samples from those of any other. It changes on `restore`. */
  readonly id: string;
  /** The number of optimizer steps that the weights have taken. */
  readonly weightVersion: number;
  readonly vocabSize: number;
  readonly contextLength: number;
  /** The token budget of one pass, as given or as the backend chose it. A resumed run must pass it again. */
  readonly maxBatchTokens: number;
  /** The backend's other choices that affect rounding, if it made any. A resumed run must pass it again. */
  readonly tuning?: string;
  /** How many requests the backend can work on at once. More may be sent, and they wait. */
  readonly maxRunningRequests: number;
  /** Aborts, with the reason, if the model can never be used again, as when one of its ranks has died. */
  readonly lost?: AbortSignal;

  /** Streams a reply. Each item holds the tokens that are new since the last one, and is never empty. */
  sample(request: SampleRequest): AsyncIterable<readonly SampledToken[]>;
  /** Scores the loss tokens, with no gradient. */
  score(sequences: readonly MaskedSequence[], limits?: PassLimits): Promise<TokenScores>;
  /** Runs forward and backward, and adds to the weights' gradients. On failure, they are cleared. */
  backward(
    sequences: readonly MaskedSequence[],
    gradients: TokenGradients,
    limits?: PassLimits,
  ): Promise<TokenScores>;
  /**
   * Applies and clears the gradients, and returns their norm before clipping, or NaN if it is unknown.
   * If that norm is not finite, it clears them, leaves the weights untouched and throws.
   */
  step(settings: OptimizerStep): Promise<{ gradNorm: number }>;
  /** Drops what `backward` has added since the last step. A backend may leave it out. */
  clearGradients?(): Promise<void>;
  /**
   * Writes a Hugging Face folder; an adapter writes a PEFT folder, or with `merged` a whole model that has it
   * added in. With `optimizer`, adds all that `restore` needs.
   */
  save(directory: string, options?: { optimizer?: boolean; merged?: boolean }): Promise<void>;
  /** Takes the weights, optimizer state and weight version from a folder saved with `optimizer`. */
  restore(directory: string): Promise<void>;
  /**
   * A model that shares this one's frozen weights and caches, and has an id, weights and an optimizer of its
   * own. This one stays as it was. Closing this one closes its adapters. A backend may leave it out.
   */
  adapt?(adapter: AdapterRequest): Promise<ModelHandle>;
  /**
   * With `LoadOptions.profile`, the engine's work since the last call on this model or on one that shares its
   * weights. A backend may leave it out.
   */
  takeProfile?(): Promise<readonly EnginePhaseProfile[]>;
  /** It never waits for the device. A backend may leave it out. */
  stats?(): SamplingStats;
  /** Ends running requests with an error, and frees the model. It may be called twice. */
  close(): Promise<void>;
}

/** What a backend can do. A run that needs more is refused before it starts. */
export interface BackendCapabilities {
  /** False if it trains only adapters. The default is true, as for the next three. */
  readonly fullTraining?: boolean;
  /** False if it scores only at temperature 1 over the whole vocabulary, though it may sample otherwise. */
  readonly distributions?: boolean;
  /** False if it computes each sequence whole, and so a shared prefix many times. */
  readonly prefixTrees?: boolean;
  /** False if it refuses `SampleRequest.topLogprobs`. */
  readonly topLogprobs?: boolean;
  /**
   * It has the models' weights and code itself, and reads none here. It is given outlines: graphs and
   * adapters with no weights or ops, which need no model adapter. It chooses alpha and the starting values.
   */
  readonly ownModels?: boolean;
  /** It honours `SampleRequest.constraint`. */
  readonly constraints: boolean;
  /** It returns entropies, and takes gradients for them. */
  readonly entropy: boolean;
  /** Scoring a sample gives back its sampled logprobs bit for bit, so fresh samples need no `score`. */
  readonly exactLogprobs: boolean;
  /** Its models have `adapt`. */
  readonly adapters?: boolean;
  /** It runs graphs and adapters that have a value head. */
  readonly values?: boolean;
  /** It honours `LoadOptions.quantize`. */
  readonly quantization?: boolean;
  /** It runs graphs that have a vision tower, and takes their images. */
  readonly images?: boolean;
  /** It honours `LoadOptions.worldSize`, `tpSize` and `shardWeights`. */
  readonly ranks?: boolean;
  /** It runs elsewhere, and takes `LoadOptions.baseUrl` and `apiKey`. */
  readonly remote?: boolean;
}

/** Whether a backend can run on this machine, and on what. */
export interface BackendStatus {
  readonly usable: boolean;
  /** Among usable backends, the highest is the default. */
  readonly priority: number;
  /** One line: the hardware in use, or why there is none. */
  readonly detail: string;
  /** It was set up to run here, so the user is warned if it is passed over for being unusable. */
  readonly expected?: boolean;
  /** It is never the default, as suits one that sends data away or costs money. */
  readonly onlyByName?: boolean;
}

/** The memory that a model would take under one set of options. */
export interface MemoryEstimate {
  /** The model's and its adapters' weights, with their gradients and optimizer state. */
  readonly weightBytes: number;
  /** The keys and values of one token, in sampling. */
  readonly cacheBytesPerToken: number;
  /** With less than this, the load is refused. */
  readonly leastBytes: number;
  /** What it takes to sample one long sequence, and to train on it if anything is trainable, in full passes. */
  readonly sequence: { readonly tokens: number; readonly bytes: number };
  /** This machine's device, if it has one. The longest sequence is 0 if the load would be refused. */
  readonly here?: { readonly availableBytes: number; readonly longestSequence: number };
}

/** What a `@backend` class implements, to sample and train at the level of tokens. */
export interface Backend {
  readonly capabilities: BackendCapabilities;
  /** For a remote backend. A profile may have what the environment lacks, so `status` must not ask for it. */
  readonly server?: ServerSettings;
  status(): BackendStatus | Promise<BackendStatus>;
  load(source: ModelSource, options: LoadOptions): Promise<ModelHandle>;
  /**
   * What `load` would take, from the graph alone. It may be asked of a backend that is not usable, and throws
   * an `InputError` for a graph that it could not run. A backend may leave it out.
   */
  estimate?(source: ModelSource, options: LoadOptions): MemoryEstimate | Promise<MemoryEstimate>;
  /**
   * Is called, perhaps more than once, in each process that `mpirun` or `srun` has started. In the first rank
   * it resolves. Any other works for the first from then on, and ends its process when the first does.
   */
  joinRanks?(): Promise<void>;
}

/** The body of a request to `/v1/chat/completions`, without the model's name. A server may know more fields. */
export type HostedRequest = Omit<ChatCompletionCreateParamsNonStreaming, "model">;

/** A model that is known only by its replies: it has no files, tokenizer or token ids. */
export interface HostedModel {
  /** How many episodes to run at once, unless the user says otherwise. */
  readonly maxRunningRequests: number;
  /** The whole reply. It retries what is worth retrying, and then throws a `HostedError`. */
  complete(request: HostedRequest, signal?: AbortSignal): Promise<ChatCompletion>;
  close?(): unknown;
}

/** How to reach a model that runs elsewhere. */
export interface ConnectOptions {
  /** `--base-url`, or else the profile's address. Without it, the backend's variable or default applies. */
  readonly baseUrl?: string;
  /** The profile's key, which always comes with its `baseUrl`. It must not be sent elsewhere, or shown. */
  readonly apiKey?: string;
}

/** Where a remote backend looks by itself for its server, so that a profile can give way to that. */
export interface ServerSettings {
  /** The environment variable that it reads its key from. While that is set, it is given no `apiKey`. */
  readonly keyVariable?: string;
  /** The one that it reads its address from. While that is set, the profile's address is not used. */
  readonly urlVariable?: string;
  /** The address that `espalier login` saves, if none is given. */
  readonly defaultUrl?: string;
}

/** What a `@backend` class implements instead, to answer chat requests. It runs only when it is named. */
export interface HostedBackend {
  readonly server?: ServerSettings;
  status(): Pick<BackendStatus, "usable" | "detail"> | Promise<Pick<BackendStatus, "usable" | "detail">>;
  connect(modelName: string, options: ConnectOptions): HostedModel | Promise<HostedModel>;
}
