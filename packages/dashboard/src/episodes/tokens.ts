import { type Bytes, DEFAULT_ROLE, textOf, type Vocabulary } from "../../../core/src/host.js";
import type { Score, Token, TokenPart } from "../../wire/episodes.js";
import { shownImage } from "../images.js";
import type { LoggedSequence } from "./logged.js";

/** A sequence's tokens. They have the episode's `advantage`, unless the sequence lists their own. */
export function tokensOf(
  sequence: LoggedSequence,
  advantage: Score,
  vocabulary?: Pick<Vocabulary, "bytes" | "isSpecial">,
): Token[] {
  const parts = partsOf(sequence.tokens.map((id) => vocabulary?.bytes[id] ?? ""));
  const shared = typeof advantage === "number" ? advantage : advantage?.[sequence.role ?? DEFAULT_ROLE];
  const images = new Map(
    sequence.images?.map(({ start, url, ...size }) => [start, { ...shownImage(url), ...size }]),
  );
  let lossIndex = -1;
  return sequence.tokens.map((id, at) => {
    const special = vocabulary?.isSpecial(id) || undefined;
    if (sequence.promptMask[at]) return { id, parts: parts[at], special, image: images.get(at) };
    lossIndex++;
    return {
      id,
      parts: parts[at],
      special,
      loss: true,
      logprob: sequence.logprobs?.[lossIndex] ?? undefined,
      advantage: sequence.advantages?.[lossIndex] ?? shared,
      weightVersion: sequence.weightVersions?.[at] ?? undefined,
    };
  });
}

/** Each token's whole characters, and its bytes of characters that it shares with its neighbours. */
function partsOf(pieces: readonly Bytes[]): TokenPart[][] {
  const all = pieces.join("");
  // The character that `at` is in. A byte that is part of no valid one stands alone, without text.
  let character: { start: number; end: number; text?: string } = { start: 0, end: 0 };
  let at = 0;
  return pieces.map((piece) => {
    const parts: TokenPart[] = [];
    for (const end = at + piece.length; at < end; ) {
      if (at === character.end) character = characterAt(all, at);
      const { start, text } = character;
      const stop = Math.min(end, character.end);
      if (text !== undefined && at === start && stop === character.end) {
        parts.push(typeof parts.at(-1) === "string" ? parts.pop() + text : text);
      } else {
        const hex = Array.from(Buffer.from(all.slice(at, stop), "latin1"), hexOf).join(" ");
        parts.push({ hex, of: text, endsIt: text !== undefined && stop === character.end });
      }
      at = stop;
    }
    return parts;
  });
}

function characterAt(all: Bytes, start: number): { start: number; end: number; text?: string } {
  const first = all.charCodeAt(start);
  if (first < 0x80) return { start, end: start + 1, text: all[start] };
  const bytes = all.slice(start, start + (first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4));
  const text = textOf(bytes);
  const isValid = Buffer.from(text).toString("latin1") === bytes && [...text].length === 1;
  return isValid ? { start, end: start + bytes.length, text } : { start, end: start + 1 };
}

function hexOf(byte: number): string {
  return byte.toString(16).toUpperCase();
}
