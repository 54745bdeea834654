import { hash } from "node:crypto";
import CRC32 from "crc-32";
import { idStem } from "../proxy/record.js";

/** What every record starts with. */
export const MAGIC = Buffer.from([0xe5, 0x54, 0x52, 0x46]);
/** The length of a record's header. */
export const HEADER_BYTES = 56;
/** A header, and enough of its payload to tell whether that has been erased. */
export const PEEK_BYTES = HEADER_BYTES + 8;
const CHECKED_BYTES = HEADER_BYTES - 4;
const KINDS = ["response", "feedback"] as const;

/** 16 bytes of a hash of an id, in hex. Ids themselves are only in payloads, which can be erased. */
export type Key = string;
/** The response key of feedback that is for a whole episode. */
export const NO_KEY: Key = "0".repeat(32);

/** What a record says of itself, which outlives its erasure. */
export interface Label {
  readonly kind: (typeof KINDS)[number];
  readonly time: number;
  readonly episode: Key;
  readonly response: Key;
}

/** A record's place in its segment. */
export interface Frame extends Label {
  readonly offset: number;
  readonly end: number;
  readonly isErased: boolean;
}

/** The key of an episode's id. */
export function episodeKey(id: string): Key {
  return hash("sha256", `episode:${id}`).slice(0, 32);
}

/** The key of a response's id, whichever route's prefix it has. */
export function responseKey(id: string): Key {
  return hash("sha256", `response:${idStem(id)}`).slice(0, 32);
}

/** CRC-32, continued from `seed`. */
export function checksum(bytes: Uint8Array, seed = 0): number {
  return CRC32.buf(bytes, seed | 0) >>> 0;
}

/** A whole record. Its header is valid only at `offset`, so text that imitates one is not read as one. */
export function encodeFrame(label: Label, body: Buffer, offset: number): { frame: Frame; bytes: Buffer } {
  const bytes = Buffer.alloc(HEADER_BYTES + 4 + body.length);
  MAGIC.copy(bytes);
  bytes.writeUInt32LE(KINDS.indexOf(label.kind) + 1, 4);
  bytes.writeUInt32LE(4 + body.length, 8);
  bytes.writeDoubleLE(label.time, 12);
  bytes.write(label.episode + label.response, 20, "hex");
  bytes.writeUInt32LE(checksum(bytes.subarray(0, CHECKED_BYTES), offset), CHECKED_BYTES);
  bytes.writeUInt32LE(checksum(body), HEADER_BYTES);
  body.copy(bytes, HEADER_BYTES + 4);
  return { frame: { ...label, offset, end: offset + bytes.length, isErased: false }, bytes };
}

/** The record that `bytes` start with, if they were read at `offset` and its header is sound. */
export function decodeFrame(bytes: Buffer, offset: number): Frame | undefined {
  if (bytes.length < HEADER_BYTES || bytes.readUInt32LE(0) !== MAGIC.readUInt32LE(0)) return undefined;
  if (bytes.readUInt32LE(CHECKED_BYTES) !== checksum(bytes.subarray(0, CHECKED_BYTES), offset)) {
    return undefined;
  }
  const kind = KINDS[bytes.readUInt32LE(4) - 1];
  const time = bytes.readDoubleLE(12);
  if (!kind || Number.isNaN(new Date(time).getTime())) return undefined;
  return {
    kind,
    time,
    episode: bytes.toString("hex", 20, 36),
    response: bytes.toString("hex", 36, 52),
    offset,
    end: offset + HEADER_BYTES + bytes.readUInt32LE(8),
    isErased: bytes.subarray(HEADER_BYTES, PEEK_BYTES).every((byte) => byte === 0),
  };
}

/** The body in a payload, unless it is damaged. */
export function bodyOf(payload: Buffer): Buffer | undefined {
  const body = payload.subarray(4);
  return body.length > 0 && payload.readUInt32LE(0) === checksum(body) ? body : undefined;
}
