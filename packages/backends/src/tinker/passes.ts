import type { MaskedSequence, TokenScores } from "../../../core/src/index.js";
import { type Bounds, checkSequence } from "../bounds.js";
import { unsupported } from "./sampler.js";
import type { Datum, Pass, PassOutput } from "./wire.js";

/** A sequence up to its last loss token, after which nothing counts. */
export interface Row {
  readonly tokens: readonly number[];
  /** Where its loss tokens lie among the tokens after the first. */
  readonly places: readonly number[];
}

/** A row, with the loss's derivative at each of its places. */
export interface SlopedRow extends Row {
  readonly slopes: Float32Array;
}

/** How a server turns its tokens' losses into one: their sum, or the mean of each sequence's mean. */
export type Reduction = "sum" | "mean";

/** The most that one request may hold. A single row may be longer. */
export interface RequestLimits {
  readonly tokens: number;
  readonly rows: number;
}

/** Checks some sequences, and leaves out those with no loss token. */
export function rowsOf(sequences: readonly MaskedSequence[], bounds: Bounds): Row[] {
  return sequences.flatMap((sequence, index) => {
    checkSequence(sequence, bounds, `Sequence ${index}`);
    const { tokens, promptMask, distributions = [], images } = sequence;
    if (images?.length) throw unsupported("takes no images", "them");
    const isShaped = distributions.some(
      (it, i) => it && !promptMask[i] && (it.temperature !== 1 || it.support || it.hasUnknownSupport),
    );
    if (isShaped) {
      const lack = "scores only what was sampled at temperature 1 over the whole vocabulary";
      throw unsupported(lack, "temperature, topP and topK");
    }
    const places = promptMask.flatMap((masked, i) => (masked ? [] : i - 1));
    return places.length > 0 ? { tokens: tokens.slice(0, promptMask.lastIndexOf(false) + 1), places } : [];
  });
}

/** The rows' scores, from the logprob of each of their tokens after the first. */
export function scoresOf(rows: readonly Row[], logprobs: readonly Float32Array[]): TokenScores {
  const picked = Float32Array.from(rows.flatMap(({ places }, row) => places.map((at) => logprobs[row][at])));
  return {
    logprobs: picked,
    entropy: picked.map(() => Number.NaN),
    computedTokens: rows.reduce((sum, { tokens }) => sum + tokens.length - 1, 0),
  };
}

/** Cuts rows into requests, in order. */
export function inRequests<Item extends Row>(rows: readonly Item[], limits: RequestLimits): Item[][] {
  const requests: Item[][] = [];
  let tokens = Infinity;
  for (const row of rows) {
    tokens += row.tokens.length;
    if (tokens > limits.tokens || requests[requests.length - 1].length >= limits.rows) {
      requests.push([]);
      tokens = row.tokens.length;
    }
    requests[requests.length - 1].push(row);
  }
  return requests;
}

/** A pass that only gives logprobs. */
export function forwardPass(rows: readonly Row[]): Pass {
  const data = rows.map(({ tokens }) => ({
    tokens,
    inputs: { weights: new Float32Array(tokens.length - 1) },
  }));
  return { data, lossFn: "cross_entropy", forwardOnly: true };
}

/**
 * A pass whose gradient is that of Σ slope · logprob. `rowsInStep` counts the rows of all the step's passes.
 *
 * Cross-entropy is −Σ weight · logprob, which does for a server that sums. One that averages divides by each
 * row's Σ weight, which may be 0 or less. It gets CISPO with its ratio clipped to 1, which is
 * −Σ weight · advantage · logprob: the weights are all 1, and the advantages undo both divisions.
 */
export function backwardPass(rows: readonly SlopedRow[], reduction: Reduction, rowsInStep: number): Pass {
  const data = rows.map(({ tokens, places, slopes }): Datum => {
    const length = tokens.length - 1;
    const scale = reduction === "sum" ? 1 : length * rowsInStep;
    const factors = new Float32Array(length);
    for (const [i, place] of places.entries()) factors[place] = -slopes[i] * scale;
    if (reduction === "sum") return { tokens, inputs: { weights: factors } };
    const [weights, logprobs] = [1, 0].map((value) => new Float32Array(length).fill(value));
    return { tokens, inputs: { advantages: factors, logprobs, weights } };
  });
  if (reduction === "sum") return { data, lossFn: "cross_entropy", forwardOnly: false };
  const lossConfig = { clip_high_threshold: 1, clip_low_threshold: 1 };
  return { data, lossFn: "cispo", lossConfig, forwardOnly: false };
}

/**
 * The protocol does not say, so it is told from a forward pass. The service reports a summed loss, and
 * SkyRL's FSDP and Megatron backends only logprobs. Its JAX backend, which averages, adds each token's loss.
 */
export function reductionOf({ fields, metrics }: PassOutput): Reduction {
  return fields.includes("elementwise_loss") && metrics.length === 0 ? "mean" : "sum";
}
