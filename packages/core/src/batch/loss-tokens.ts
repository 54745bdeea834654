import type { MaskedSequence, SampledToken } from "../contracts/backend.js";
import { InputError } from "../errors.js";
import { episodeReductions, type TokenBatch } from "../loss/token-batch.js";
import { Vec } from "../loss/vec.js";
import type { Entry } from "./parts.js";
import { currentDrawAt, drawAt, lossPositions, toMasked, type Weights } from "./scores.js";
import type { TrainSequence } from "./train-sequence.js";
import type { PER_TOKEN_FIELDS } from "./validate.js";

type Field = (typeof PER_TOKEN_FIELDS)[number];

/** One loss token, and where it came from. */
interface LossToken {
  readonly entry: Entry;
  readonly position: number;
  readonly episode: number;
  /** Its draw, if the current weights made it. */
  readonly currentDraw: SampledToken | undefined;
}

/** A checked batch, laid out with one entry per loss token in the order that a backend uses. */
export class LossTokens {
  readonly sequences: MaskedSequence[];
  /** The reward of each episode that has one. */
  readonly rewards: number[] = [];
  private readonly tokens: LossToken[] = [];
  private readonly fieldsRead = new Set<Field>();
  private episodeCount = 0;

  constructor(
    readonly entries: readonly Entry[],
    weights: Weights,
  ) {
    this.sequences = entries.map(({ sequence }) => toMasked(sequence));
    const episodes = new Map<string | number, number>();
    for (const entry of entries) {
      const { sequence } = entry;
      const { episodeId, reward } = sequence;
      let episode = episodeId === undefined ? undefined : episodes.get(episodeId);
      if (episode === undefined) {
        episode = this.episodeCount++;
        if (episodeId !== undefined) episodes.set(episodeId, episode);
        if (reward !== undefined) this.rewards.push(reward);
      }
      for (const position of lossPositions(sequence)) {
        this.tokens.push({
          entry,
          position,
          episode,
          currentDraw: currentDrawAt(sequence, position, weights),
        });
      }
    }
  }

  /** The number of loss tokens. */
  get count(): number {
    return this.tokens.length;
  }

  /**
   * The largest difference from the sampled logprobs, among tokens that the current weights drew. Unless the
   * backend `isExact`, `annotate` has replaced a sequence's own logprobs, and only its draws still have them.
   */
  logprobGap(trainedLogprobs: Float32Array, isExact: boolean): number {
    let gap = 0;
    for (const [i, { currentDraw, entry, position }] of this.tokens.entries()) {
      if (!currentDraw) continue;
      const sampled = (isExact ? entry.sequence.logprobs?.[position] : undefined) ?? currentDraw.logprob;
      gap = Math.max(gap, Math.abs(trainedLogprobs[i] - sampled));
    }
    return gap;
  }

  /** Whether the loss read advantages and no old logprobs, though some of those are not `current`. */
  lacksRatio(current: ArrayLike<number>): boolean {
    if (!this.fieldsRead.has("advantages") || this.fieldsRead.has("logprobs")) return false;
    return this.tokens.some(({ currentDraw, entry: { sequence }, position }, i) => {
      const draw = currentDraw ? undefined : drawAt(sequence, position);
      return draw !== undefined && (sequence.logprobs?.[position] ?? draw.logprob) !== current[i];
    });
  }

  /** The view that a loss gets. With `placeholders`, `logprobs` cannot stand in for missing old ones. */
  toTokenBatch(
    given: Pick<TokenBatch, "logprobs" | "entropy" | "report">,
    placeholders: boolean,
  ): TokenBatch {
    const current = given.logprobs.toArray();
    const missing =
      (what: string, advice = "") =>
      (i: number): never => {
        throw new InputError(
          `The loss reads ${what}, but batch[${this.tokens[i].entry.index}] has none.${advice}`,
        );
      };
    const companion = (need: "reference" | "teacher") =>
      this.column(`${need}Logprobs`, missing(`${need}Logprobs`, ` Add "${need}" to the loss's needs.`));
    const oldLogprobs = this.column(
      "logprobs",
      placeholders ? missing("sampled logprobs") : (i) => current[i],
    );
    const advantages = this.column("advantages", missing("advantages"));
    const [reference, teacher] = [companion("reference"), companion("teacher")];
    const weighted = this.entries.some(({ sequence }) => sequence.weights);
    const episodeOfToken = Int32Array.from(this.tokens, (token) => token.episode);
    return {
      ...given,
      ...episodeReductions(episodeOfToken, this.episodeCount),
      weights: weighted ? this.column("weights", () => 1)() : undefined,
      get oldLogprobs() {
        return oldLogprobs();
      },
      get advantages() {
        return advantages();
      },
      get referenceLogprobs() {
        return reference();
      },
      get teacherLogprobs() {
        return teacher();
      },
    };
  }

  /** Where a loss token is, for messages. */
  describe(index: number): string {
    const { entry, position } = this.tokens[index];
    return `batch[${entry.index}].tokens[${position}]`;
  }

  /** A field of the sequences, gathered when it is first read, since only then is its absence a mistake. */
  private column(field: Field, otherwise: (index: number) => number): () => Vec {
    let column: Vec | undefined;
    return () => {
      this.fieldsRead.add(field);
      column ??= Vec.from(
        this.tokens.map(({ entry, position }, i) => fieldAt(entry.sequence, field, position) ?? otherwise(i)),
      );
      return column;
    };
  }
}

/** A token that carries loss but was never sampled, as in a tool result, has only a 0 for its logprob. */
function fieldAt(sequence: TrainSequence, field: Field, position: number): number | undefined {
  const value = sequence[field]?.[position];
  const isFiller = field === "logprobs" && value === 0 && sequence.sampled && !drawAt(sequence, position);
  return isFiller ? undefined : value;
}
