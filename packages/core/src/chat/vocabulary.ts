import { InputError } from "../errors.js";
import { isJsonObject } from "../json-text.js";
import { stepsOf } from "./files/stages.js";
import type { AddedToken } from "./files/tokenizer-files.js";

/** Bytes held as a string with one character per byte, which is cheap to slice, compare and look up. */
export type Bytes = string;

/** The UTF-8 bytes of some text. */
export function bytesOf(text: string): Bytes {
  return Buffer.from(text).toString("latin1");
}

/** The text that some bytes spell. Malformed sequences become U+FFFD. */
export function textOf(bytes: Bytes): string {
  return Buffer.from(bytes, "latin1").toString();
}

/** Whether some bytes hold the start of an overlong form, a surrogate or a code past Unicode's last. */
export function breaksUtf8(bytes: Bytes): boolean {
  return /[\xc0\xc1\xf5-\xff]|\xe0[\x80-\x9f]|\xed[\xa0-\xbf]|\xf0[\x80-\x8f]|\xf4[\x90-\xbf]/.test(bytes);
}

/** The printable character that a byte-level vocabulary writes for each byte (Radford et al., 2019). */
export const BYTE_CHARACTERS: readonly string[] = (() => {
  let spare = 256;
  const printable = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(printable(byte) ? byte : spare++));
})();

const CHARACTER_BYTES = new Map(BYTE_CHARACTERS.map((char, byte) => [char, String.fromCharCode(byte)]));

/** What each token id spells. */
export class Vocabulary {
  /** Each id's bytes. An id that no token has is undefined. */
  readonly bytes: readonly (Bytes | undefined)[];
  /** The length of the longest token, in bytes. */
  readonly longestToken: number;
  /** Sentencepiece puts a space before the first word, which decoding takes away again. */
  readonly dropsFirstSpace: boolean;
  private readonly special: ReadonlySet<number>;
  private idsByBytes?: Map<Bytes, number>;

  /** `pieces` are the tokens as `tokenizer.json` writes them, and `decoder` is that file's section. */
  constructor(pieces: readonly (string | undefined)[], added: readonly AddedToken[], decoder: unknown) {
    const steps = stepsOf(decoder, "decoders");
    const spell = pieceSpeller(steps);
    const bytes = Array.from(pieces, (piece) => (piece === undefined ? undefined : spell(piece)));
    for (const token of added) bytes[token.id] = bytesOf(token.content);
    this.bytes = Array.from(bytes);
    this.longestToken = this.bytes.reduce((longest, token) => Math.max(longest, token?.length ?? 0), 1);
    this.special = new Set(added.filter((token) => token.special).map((token) => token.id));
    this.dropsFirstSpace = steps.some(
      (step) =>
        (step.type === "Strip" && step.content === " " && step.start === 1) ||
        (step.type === "Metaspace" && step.prepend_scheme !== "never" && step.add_prefix_space !== false),
    );
  }

  /** Whether a token marks structure, such as the end of a turn, and so can never come from text. */
  isSpecial(id: number): boolean {
    return this.special.has(id);
  }

  /** The longest ordinary token that `bytes` starts with. */
  longestPrefix(bytes: Bytes): number | undefined {
    this.idsByBytes ??= new Map(
      this.bytes.flatMap((token, id) => (token && !this.isSpecial(id) ? [[token, id] as const] : [])),
    );
    for (let length = Math.min(bytes.length, this.longestToken); length > 0; length--) {
      const id = this.idsByBytes.get(bytes.slice(0, length));
      if (id !== undefined) return id;
    }
    return undefined;
  }
}

const KNOWN_STEPS = ["ByteLevel", "ByteFallback", "Metaspace", "Replace", "Strip", "Fuse"];

function pieceSpeller(steps: readonly Record<string, unknown>[]): (piece: string) => Bytes {
  const types = steps.map((step) => String(step.type));
  const unknown = steps.length === 0 ? "missing" : types.find((type) => !KNOWN_STEPS.includes(type));
  if (unknown) {
    throw new InputError(`its decoder is ${unknown}; only byte-level and sentencepiece ones are supported`);
  }
  if (types.includes("ByteLevel")) {
    return (piece) => piece.replace(/[^!-~]/gu, (char) => CHARACTER_BYTES.get(char) ?? bytesOf(char));
  }
  const replacements = steps.flatMap(({ type, replacement, pattern, content }) => {
    if (type === "Metaspace") return [[String(replacement ?? "▁"), " "]];
    return type === "Replace" && isJsonObject(pattern) ? [[String(pattern.String), String(content)]] : [];
  });
  if (replacements.some(([from, to]) => to.length > from.length)) {
    throw new InputError("its decoder replaces text by longer text, which sentencepiece never does");
  }
  const hasByteTokens = types.includes("ByteFallback");
  return (piece) => {
    const byte = hasByteTokens && /^<0x([0-9A-F]{2})>$/.exec(piece);
    if (byte) return String.fromCharCode(Number.parseInt(byte[1], 16));
    return bytesOf(replacements.reduce((text, [from, to]) => text.replaceAll(from, () => to), piece));
  };
}
