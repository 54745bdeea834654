import { promisify } from "node:util";
import { brotliDecompress, brotliDecompressSync } from "node:zlib";
import type { BoundedCache } from "../bounded-cache.js";
import type { SampledToken, TokenSet } from "../contracts/backend.js";
import { imagePartsOf } from "../images/parts.js";
import { parseJsonObject } from "../json-text.js";
import type { CompletionRecord } from "../proxy/record.js";
import type { NewResponse } from "./episode.js";
import { MOST_PLAIN_BYTES, type Run, type StoredChoice, type StoredResponse } from "./stored-response.js";
import { decodeTokenSet, tokenSetDigest } from "./token-set-codec.js";

const SMALL_BYTES = 2 ** 16;
const decompressLater = promisify(brotliDecompress);

/** Undoes `ResponseEncoder`, for one episode's records in one segment, in their order. */
export class ResponseDecoder {
  private readonly bases = new Map<number, { record: CompletionRecord; sets: readonly TokenSet[] }>();

  /** `known` makes equal sets one object, which is sent to a device once. */
  constructor(private readonly known: BoundedCache<TokenSet>) {}

  /** Undefined if it makes no sense, though its checksum held, or builds on one that could not be read. */
  decode(body: Buffer): Promise<NewResponse | undefined> {
    return decompress(body)
      .then((plain) => this.decodeResponse(plain))
      .catch(() => undefined);
  }

  private decodeResponse(plain: Buffer): NewResponse | undefined {
    let offset = 0;
    const take = (length: number) => {
      if (!(length >= 0 && offset + length <= plain.length)) throw new Error("The record is cut short.");
      offset += length;
      return plain.subarray(offset - length, offset);
    };
    const stored: StoredResponse = JSON.parse(take(take(4).readUInt32LE()).toString());
    const choices: CompletionRecord[] = [];
    for (const choice of stored.choices) {
      if (choice.shared && !this.bases.has(choice.shared.serial)) return undefined;
      choices.push(this.decodeChoice(choice, take));
    }
    return choices.length > 0 ? { ...stored, choices } : undefined;
  }

  private decodeChoice(choice: StoredChoice, take: (length: number) => Buffer): CompletionRecord {
    const { shared, ids, floatBytes } = choice;
    if (![ids, choice.prompt, choice.messages].every(Array.isArray)) throw new Error("A list is missing.");
    const base = shared && this.bases.get(shared.serial);
    const { buffer } = new Uint8Array(take(2 * ids.length * floatBytes));
    const floats = floatBytes === 4 ? new Float32Array(buffer) : new Float64Array(buffer);
    const sets = choice.sets.map((size) =>
      base && size < 0 ? base.sets[-1 - size] : this.setOf(take(size)),
    );
    const supports = expand(choice.supports, ids.length);
    const tokens = expand(choice.draws, ids.length).map(
      ([weightVersion, forced, temperature], index): SampledToken => {
        const entropy = floats[ids.length + index];
        const token = { id: ids[index], forced, logprob: floats[index], entropy, weightVersion };
        if (temperature === null) return token;
        const support = supports[index] < 0 ? undefined : sets[supports[index]];
        return { ...token, distribution: support ? { temperature, support } : { temperature } };
      },
    );
    let record: CompletionRecord = {
      ...choice.record,
      messages: choice.messages,
      promptTokens: choice.prompt,
      tokens,
    };
    if (base) {
      const { messages, promptTokens, tokens: generated, tools, toolsJson } = base.record;
      const before = promptTokens.concat(generated.map(({ id }) => id));
      record = {
        ...record,
        ...(shared.tools && { tools, toolsJson }),
        messages: messages.slice(0, shared.messages).concat(choice.messages),
        promptTokens: before.slice(0, shared.tokens).concat(choice.prompt),
      };
    }
    if (choice.images) {
      const parts = imagePartsOf(record.messages);
      record = { ...record, images: choice.images.map((image, i) => ({ ...image, url: parts[i].url })) };
    }
    this.bases.set(choice.serial, { record, sets });
    return record;
  }

  private setOf(bytes: Buffer): TokenSet {
    const set = decodeTokenSet(bytes);
    const digest = tokenSetDigest(set);
    return this.known.get(digest) ?? this.known.set(digest, set);
  }
}

/** The reward in a feedback record's body, unless that makes no sense. */
export function rewardIn(body: Buffer): number | undefined {
  const reward = parseJsonObject(body.toString())?.reward;
  return typeof reward === "number" && Number.isFinite(reward) ? reward : undefined;
}

/** A small body takes less time than the turn of the event loop that another thread would cost. */
async function decompress(body: Buffer): Promise<Buffer> {
  try {
    return brotliDecompressSync(body, { maxOutputLength: SMALL_BYTES });
  } catch {
    return decompressLater(body, { maxOutputLength: MOST_PLAIN_BYTES });
  }
}

function expand<Value>(runs: readonly Run<Value>[], length: number): Value[] {
  const counts = runs.map(([, count]) => count);
  if (!counts.every((count) => count > 0) || counts.reduce((sum, count) => sum + count, 0) !== length) {
    throw new Error("The runs do not cover the tokens.");
  }
  return runs.flatMap(([value, count]) => Array<Value>(count).fill(value));
}
