import { hash } from "node:crypto";
import { promisify } from "node:util";
import { brotliCompress, constants } from "node:zlib";
import { BoundedCache } from "../bounded-cache.js";
import { commonLength } from "../chat/reply-text.js";
import type { SampledToken, TokenSet } from "../contracts/backend.js";
import type { CompletionRecord } from "../proxy/record.js";
import type { NewResponse } from "./episode.js";
import type { Key } from "./frame.js";
import {
  type Draw,
  MOST_PLAIN_BYTES,
  type Run,
  type StoredChoice,
  type StoredResponse,
} from "./stored-response.js";
import { encodeTokenSet, tokenSetDigest } from "./token-set-codec.js";

const CACHED_BYTES = 2 ** 25;
/** An episode may have several conversations that take turns, such as two players'. */
const BASES_PER_EPISODE = 4;
const DIGEST_BYTES = 100;
const compress = promisify(brotliCompress);

/** What is remembered of a choice, so that a later one can build on it. */
interface Base {
  readonly serial: number;
  readonly tokens: Int32Array;
  readonly messages: readonly string[];
  readonly tools: string;
  readonly sets: ReadonlyMap<string, number>;
}

/** Tells a choice's messages and tools from another's. */
interface RequestDigests {
  readonly record: CompletionRecord;
  readonly messageDigests: readonly string[];
  readonly toolsDigest: string;
}

/** Turns responses into bodies. Nothing is shared between episodes, so that each can be erased alone. */
export class ResponseEncoder {
  private serial = 0;
  private readonly bases = new BoundedCache<readonly Base[]>(CACHED_BYTES, (_, bases) =>
    bases.reduce(
      (sum, { tokens, messages, sets }) =>
        sum + tokens.byteLength + DIGEST_BYTES * (8 + messages.length + sets.size),
      DIGEST_BYTES,
    ),
  );

  /** The next response may be given before this one's body is ready, but must be stored after it. */
  async encode(episode: Key, response: NewResponse): Promise<Buffer> {
    const parts: Buffer[] = [];
    let bases = this.bases.get(episode) ?? [];
    let request: RequestDigests | undefined;
    const choices = response.choices.map((record) => {
      request = digestRequest(record, request);
      const { stored, base } = encodeChoice(record, request, this.serial++, bases, parts);
      bases = [base, ...bases.slice(0, BASES_PER_EPISODE - 1)];
      return stored;
    });
    const { id, episodeId, model, fingerprint, weightVersion, tokenizer } = response;
    const stored: StoredResponse = { id, episodeId, model, fingerprint, weightVersion, tokenizer, choices };
    const json = Buffer.from(JSON.stringify(stored));
    const length = Buffer.alloc(4);
    length.writeUInt32LE(json.length);
    const plain = Buffer.concat([length, json, ...parts]);
    if (plain.length > MOST_PLAIN_BYTES) throw new Error("A response is larger than a record can be.");
    if (episodeId !== undefined) this.bases.set(episode, bases);
    const params = { [constants.BROTLI_PARAM_QUALITY]: 4, [constants.BROTLI_PARAM_SIZE_HINT]: plain.length };
    return compress(plain, { params, chunkSize: Math.min(plain.length + 64, 2 ** 20) });
  }

  /** Builds on none of an episode's records so far, since they are being erased. */
  forget(episode: Key): void {
    this.bases.set(episode, []);
  }

  /** Builds on nothing that came before, since that is in another segment or not on disk. */
  reset(): void {
    this.bases.clear();
  }
}

/** A request's choices share its objects, and hashing a large body `n` times would stall the server. */
function digestRequest(record: CompletionRecord, last: RequestDigests | undefined): RequestDigests {
  const { messages, tools, toolsJson } = record;
  const isSame = (field: "messages" | "tools" | "toolsJson") => record[field] === last?.record[field];
  if (last && isSame("messages") && isSame("tools") && isSame("toolsJson")) return last;
  return { record, messageDigests: messages.map(digestOf), toolsDigest: digestOf([tools, toolsJson]) };
}

function encodeChoice(
  { messages, promptTokens, images, tokens, tools, toolsJson, ...record }: CompletionRecord,
  { messageDigests, toolsDigest }: RequestDigests,
  serial: number,
  bases: readonly Base[],
  parts: Buffer[],
): { stored: StoredChoice; base: Base } {
  const lengths = bases.map((base) => commonLength(base.tokens, promptTokens));
  const sharedTokens = Math.max(0, ...lengths);
  const from = bases.at(lengths.indexOf(sharedTokens));
  const shared = from && {
    serial: from.serial,
    tokens: sharedTokens,
    messages: commonLength(from.messages, messageDigests),
    tools: from.tools === toolsDigest,
  };

  const floats = [...tokens.map(({ logprob }) => logprob), ...tokens.map(({ entropy }) => entropy)];
  const isSingle = floats.every((value) => Object.is(value, Math.fround(value)));
  parts.push(Buffer.from((isSingle ? new Float32Array(floats) : new Float64Array(floats)).buffer));
  const { supports, sets, places } = encodeSupports(tokens, from, parts);
  const ids = tokens.map(({ id }) => id);
  const draws = tokens.map((token): Draw => {
    return [token.weightVersion, token.forced, token.distribution?.temperature ?? null];
  });
  return {
    stored: {
      serial,
      shared,
      record: shared?.tools ? record : { ...record, tools, toolsJson },
      messages: messages.slice(shared?.messages),
      prompt: promptTokens.slice(sharedTokens),
      images: images?.map(({ url, ...image }) => image),
      ids,
      draws: runsOf(draws, (a, b) => commonLength(a, b) === a.length),
      supports: runsOf(supports, Object.is),
      sets,
      floatBytes: isSingle ? 4 : 8,
    },
    base: {
      serial,
      tokens: new Int32Array(promptTokens.concat(ids)),
      messages: messageDigests,
      tools: toolsDigest,
      sets: places,
    },
  };
}

function encodeSupports(tokens: readonly SampledToken[], from: Base | undefined, parts: Buffer[]) {
  const digests = new Map<TokenSet, string>();
  const places = new Map<string, number>();
  const sets: number[] = [];
  const supports = tokens.map(({ distribution }) => {
    const set = distribution?.support;
    if (!set) return -1;
    const digest = digests.get(set) ?? tokenSetDigest(set);
    digests.set(set, digest);
    const known = places.get(digest);
    if (known !== undefined) return known;
    places.set(digest, sets.length);
    const inherited = from?.sets.get(digest);
    if (inherited !== undefined) return sets.push(-1 - inherited) - 1;
    const bytes = encodeTokenSet(set);
    parts.push(bytes);
    return sets.push(bytes.length) - 1;
  });
  return { supports, sets, places };
}

function digestOf(value: unknown): string {
  return hash("sha256", JSON.stringify(value), "base64");
}

function runsOf<Value>(values: readonly Value[], equal: (a: Value, b: Value) => boolean): Run<Value>[] {
  const runs: Run<Value>[] = [];
  for (const value of values) {
    const last = runs.at(-1);
    if (last && equal(last[0], value)) last[1]++;
    else runs.push([value, 1]);
  }
  return runs;
}
