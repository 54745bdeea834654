import { hash } from "node:crypto";
import { BoundedCache } from "../bounded-cache.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import type { TokenConstraint, TokenSet } from "../contracts/backend.js";

const CACHED_BYTES = 2 ** 25;

/** Makes token sets for one vocabulary size, so that equal sets are one object. */
export class TokenSets {
  private readonly known = new BoundedCache<TokenSet>(
    CACHED_BYTES,
    (_, set) => 1024 + ("ids" in set ? set.ids : set.bits).byteLength,
  );

  constructor(readonly vocabSize: number) {}

  /** An empty bitmask of the right length. */
  emptyBits(): Uint32Array {
    return new Uint32Array(Math.ceil(this.vocabSize / 32));
  }

  /** The set that a bitmask holds, in whichever form is smaller. The bitmask must not change afterwards. */
  intern(bits: Uint32Array): TokenSet {
    const key = hash("sha256", Buffer.from(bits.buffer), "base64");
    const known = this.known.get(key);
    if (known) return known;
    const most = Math.max(bits.length, 32);
    const ids = idsIn(bits, most + 1);
    return this.known.set(key, ids.length <= most ? { ids: Int32Array.from(ids) } : { bits });
  }
}

/** Adds an id to a bitmask. An id past its end is ignored. */
export function addId(bits: Uint32Array, id: number): void {
  bits[id >> 5] |= 1 << (id & 31);
}

/** Whether a bitmask holds an id. */
export function hasId(bits: Uint32Array | Int32Array, id: number): boolean {
  return ((bits[id >> 5] >>> (id & 31)) & 1) === 1;
}

/** The first `limit` ids of a bitmask, in order. */
export function idsIn(bits: Uint32Array | Int32Array, limit = Number.POSITIVE_INFINITY): number[] {
  const ids: number[] = [];
  for (let word = 0; word < bits.length; word++) {
    for (let rest = bits[word] | 0; rest !== 0; rest &= rest - 1) {
      if (ids.push(word * 32 + 31 - Math.clz32(rest & -rest)) >= limit) return ids;
    }
  }
  return ids;
}

const knownTokenConstraints = new WeakMap<ChatTokenizer, Map<number, TokenConstraint | undefined>>();

/** Keeps sampling to the ids that the tokenizer has. Undefined if the embedding has no others. */
export function knownTokensOnly(tokenizer: ChatTokenizer, vocabSize: number): TokenConstraint | undefined {
  if (!tokenizer.hasText) return undefined;
  const bySize = knownTokenConstraints.get(tokenizer) ?? new Map<number, TokenConstraint | undefined>();
  if (!bySize.has(vocabSize)) {
    const bits = new Uint32Array(Math.ceil(vocabSize / 32));
    let complete = true;
    for (let id = 0; id < vocabSize; id++) {
      if (tokenizer.vocabulary.bytes[id] === undefined) complete = false;
      else addId(bits, id);
    }
    const step = { forced: [], allowed: { bits } };
    bySize.set(vocabSize, complete ? undefined : { optional: true, next: () => step, accept: () => {} });
    knownTokenConstraints.set(tokenizer, bySize);
  }
  return bySize.get(vocabSize);
}
