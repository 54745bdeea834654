import { type Distribution, type ModelImage, type SampledToken, uniform } from "../../../core/src/index.js";
import type { NativeDraws, NativeReplica, NativeSamples } from "../engine/addon.js";
import type { ImageStore } from "../engine/image-store.js";
import { NodeList } from "../engine/nodes.js";
import { QueryList } from "../engine/queries.js";
import { compactSet, maskWords } from "../engine/token-sets.js";
import type { Generation, Sampler } from "./generation.js";

interface Draw {
  readonly generation: Generation;
  readonly distribution: Distribution;
  readonly topP: number;
  readonly topK: number;
  readonly topCount: number;
}

/** One sampling call of the engine, for one adapter: nodes to compute, and tokens to draw. */
export class SamplingPass {
  /** The requests that depend on this pass. */
  readonly members: Generation[] = [];
  private readonly nodes = new NodeList();
  private readonly rowOfSlot = new Map<number, number>();
  private readonly queries: QueryList;
  private readonly draws: Draw[] = [];
  private readonly imageKeys = new Set<string>();
  private imageTokens = 0;
  private badImage: ModelImage | undefined = undefined;

  constructor(
    private readonly model: Sampler,
    /** It takes no further image once those that it has, counted whole, have this many tokens. */
    private readonly enoughImageTokens: number,
  ) {
    this.queries = new QueryList(model.vocabSize);
  }

  get length(): number {
    return this.nodes.length;
  }

  /** The requests to fail if `run` throws: all, unless one image was the cause. */
  get membersAtFault(): Generation[] {
    const owners = this.members.filter(({ request }) =>
      request.images?.some(({ image }) => image === this.badImage),
    );
    return owners.length > 0 ? owners : this.members;
  }

  /** An image is encoded whole, and is held during the pass, however few of its tokens the pass has. */
  hasRoomFor({ images }: Generation, position: number): boolean {
    const key = images?.placeOf(position)?.inImage?.key;
    return key === undefined || this.imageKeys.has(key) || this.imageTokens < this.enoughImageTokens;
  }

  /** Computes a request's newest cached token, unless this pass already does. Returns its row. */
  compute({ tokens, images, cachedLength, tip }: Generation, parentSlot: number): number {
    const position = cachedLength - 1;
    const place = images?.placeOf(position);
    if (place?.inImage && !this.imageKeys.has(place.inImage.key)) {
      this.imageKeys.add(place.inImage.key);
      this.imageTokens += place.inImage.count;
    }
    const row = this.rowOfSlot.get(tip) ?? this.nodes.add(tokens[position], position, tip, parentSlot, place);
    this.rowOfSlot.set(tip, row);
    return row;
  }

  draw(generation: Generation, row: number, distribution: Distribution): void {
    const { temperature, topP = 1, topK = 0, topLogprobs = 0 } = generation.request;
    const greedy = temperature === 0;
    this.queries.add(row, distribution);
    this.draws.push({
      generation,
      distribution,
      topP: greedy ? 1 : Math.fround(topP),
      topK: greedy || topK >= this.model.vocabSize ? 0 : topK,
      topCount: topLogprobs,
    });
  }

  /** Runs the pass, and gives each request its token. */
  async run(native: NativeReplica, images?: ImageStore): Promise<void> {
    const { adapter, weightVersion } = this.model;
    const topCount = this.draws.reduce((most, draw) => Math.max(most, draw.topCount), 0);
    const imageRuns = await images?.prepare(this.nodes.imageRuns, "sampling", (image) => {
      this.badImage = image;
    });
    const samples = await native.sample(
      { ...this.nodes.toNative(), imageRuns },
      this.queries.toNative(),
      this.nativeDraws(),
      topCount,
      adapter,
    );
    // A key that is not finite spoils every row that shares its tile, so the whole pass fails.
    if (!samples.logprobs.every(Number.isFinite)) {
      throw new Error("The model's logits are not finite: its weights are damaged or have diverged.");
    }
    for (const [index, draw] of this.draws.entries()) {
      const token: SampledToken = {
        id: samples.tokens[index],
        forced: false,
        logprob: samples.logprobs[index],
        entropy: samples.entropy[index],
        weightVersion,
        distribution: this.distributionOf(draw, index, samples),
        top: draw.topCount > 0 ? topOf(samples, index * topCount, draw.topCount) : undefined,
      };
      draw.generation.advance(token);
    }
  }

  private nativeDraws(): NativeDraws {
    const { draws } = this;
    return {
      uniforms: new Float64Array(
        draws.map(({ generation }) => uniform(generation.request.key, generation.tokens.length)),
      ),
      topP: new Float32Array(draws.map((draw) => draw.topP)),
      topK: new Int32Array(draws.map((draw) => draw.topK)),
      greedy: new Int32Array(draws.map(({ generation }) => Number(generation.request.temperature === 0))),
    };
  }

  private distributionOf(
    { distribution, topP, topK }: Draw,
    index: number,
    { kept }: NativeSamples,
  ): Distribution {
    if (topP === 1 && topK === 0) return distribution;
    const words = maskWords(this.model.vocabSize);
    const support = compactSet(kept.subarray(index * words, (index + 1) * words));
    return { temperature: distribution.temperature, support };
  }
}

function topOf({ topIds, topLogprobs }: NativeSamples, start: number, count: number): SampledToken["top"] {
  return Array.from(topIds.subarray(start, start + count), (id, i) => ({
    id,
    logprob: topLogprobs[start + i],
  })).filter(({ id }) => id >= 0);
}
