import type { TokenGradients } from "../contracts/backend.js";
import { InputError } from "../errors.js";
import type { Algorithm } from "../loss/algorithm.js";
import { averageOf, needsOf } from "../loss/declared.js";
import { type Average, averageLoss, type Loss, type Need, type TokenBatch } from "../loss/token-batch.js";
import { Vec } from "../loss/vec.js";
import { type KlEstimator, tokenKl } from "./kl.js";
import type { LossTokens } from "./loss-tokens.js";
import type { Scores } from "./scores.js";

/** A loss function, or an algorithm for its loss. */
export type LossSource = Loss | Pick<Algorithm, "loss" | "linear" | "needs" | "average">;

/** The terms that the Trainer adds to any loss. */
export interface Regularizers {
  /** The mean entropy times this is taken off the loss. */
  readonly entropyCoef?: number;
  /** The estimated KL divergence from the reference model times this is added to it. */
  readonly klCoef?: number;
  readonly klEstimator?: KlEstimator;
}

/** An objective's value on one batch. */
export interface Evaluation {
  readonly total: Vec;
  /** The logprobs and entropies that it was computed from. */
  readonly inputs: readonly Vec[];
  readonly kl?: number;
  readonly reports: ReadonlyMap<string, number>;
}

/** All that training lowers: a loss, the entropy bonus and the KL penalty. */
export class Objective {
  /** See `Loss.linear`. */
  readonly linear: boolean;
  readonly needs: readonly Need[];
  /** For messages. */
  readonly name: string;
  private readonly average: Average;
  private readonly compute: (batch: TokenBatch) => Vec;

  constructor(
    given: LossSource,
    private readonly regularizers: Regularizers = {},
  ) {
    if (typeof given === "function") {
      this.name = `The loss ${given.name}`.trim();
      this.compute = given;
    } else if (typeof given?.loss === "function") {
      this.name = `The loss of ${given.constructor.name}`;
      this.compute = (batch) => given.loss(batch);
    } else {
      throw new InputError(
        "train needs a loss: a function from a TokenBatch to a scalar Vec, or an algorithm.",
      );
    }
    const needs = needsOf(given);
    this.needs = regularizers.klCoef ? [...needs, "reference"] : needs;
    this.linear = given.linear === true && !regularizers.klCoef;
    this.average = averageOf(given);
  }

  /** Its value at these scores, or without any at the zeros that a linear loss is given. */
  evaluate(tokens: LossTokens, scores?: Scores): Evaluation {
    const { entropyCoef, klCoef, klEstimator = "k3" } = this.regularizers;
    const zeros = new Float32Array(tokens.count);
    const [logprobs, entropy] = [Vec.from(scores?.logprobs ?? zeros), Vec.from(scores?.entropy ?? zeros)];
    checkOutputs(logprobs, "The model", "logprob", tokens);

    const reports = new Map<string, number>();
    const report = (name: string, value: number | Vec) => void reports.set(name, asMetric(name, value));
    const batch = tokens.toTokenBatch({ logprobs, entropy, report }, scores === undefined);
    const result = this.compute(batch);
    if (Number.isNaN(scores?.entropy[0]) && result instanceof Vec && result.toArray().some(Number.isNaN)) {
      throw new InputError(
        `${this.name} returned NaN. This backend gives NaN for every entropy, so if the loss reads those, ` +
          "leave that out or change backend.",
      );
    }
    let total = checkScalar(result, this.name);
    if (entropyCoef) total = total.sub(entropy.mean().mul(entropyCoef));
    if (!klCoef) return { total, inputs: [logprobs, entropy], reports };

    checkOutputs(batch.referenceLogprobs, "The reference", "logprob", tokens);
    const kl = averageLoss(tokenKl(logprobs, batch.referenceLogprobs, klEstimator), batch, this.average);
    return { total: total.add(kl.mul(klCoef)), inputs: [logprobs, entropy], kl: kl.item(), reports };
  }

  /** Its gradient. It throws before anything that is not finite can reach the backend. */
  differentiate({ total, inputs }: Evaluation, tokens: LossTokens): TokenGradients {
    const [logprobs, entropy] = total.gradients(inputs);
    if (!logprobs && !entropy) {
      throw new InputError(`${this.name} depends on neither logprobs nor entropy, so it has no gradient.`);
    }
    return {
      logprobs: logprobs ? roundGradient(logprobs, this.name, tokens) : new Float32Array(tokens.count),
      entropy: entropy && roundGradient(entropy, this.name, tokens),
    };
  }
}

/** Refuses a model's outputs unless all are finite. */
export function checkOutputs(outputs: Vec, model: string, what: string, tokens: LossTokens): void {
  const values = outputs.toArray();
  const bad = values.findIndex((value) => !Number.isFinite(value));
  if (bad >= 0) throw refusal(`${model} gave ${tokens.describe(bad)} a ${what} of ${values[bad]}`);
}

/** Refuses what a loss returned, unless it is one finite number. */
export function checkScalar(result: unknown, lossName: string): Vec {
  if (typeof result === "function") {
    throw new InputError(`${lossName} returned a function. Call it, and pass train() the result.`);
  }
  if (!(result instanceof Vec) || result.length !== 1) {
    const found =
      result instanceof Vec ? `one of ${result.length} entries` : `a value of type ${typeof result}`;
    throw new InputError(
      `${lossName} must return a scalar Vec, from sum() or mean(), but returned ${found}.`,
    );
  }
  if (!Number.isFinite(result.item())) throw refusal(`${lossName} returned ${result.item()}`);
  return result;
}

/** A gradient as a backend takes it. It is checked after rounding, since a float64 can overflow float32. */
export function roundGradient(gradient: Float64Array, lossName: string, tokens: LossTokens): Float32Array {
  const rounded = new Float32Array(gradient);
  const bad = rounded.findIndex((entry) => !Number.isFinite(entry));
  if (bad >= 0) throw refusal(`${lossName} has a gradient of ${rounded[bad]} at ${tokens.describe(bad)}`);
  return rounded;
}

function asMetric(name: string, value: number | Vec): number {
  if (typeof name === "string" && value instanceof Vec) return value.mean().item();
  if (typeof name === "string" && typeof value === "number") return value;
  throw new InputError("batch.report takes a name, and a number or a Vec.");
}

function refusal(cause: string): Error {
  return new Error(`${cause}. The weights are unchanged.`);
}
