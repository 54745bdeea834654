import { isUtf8 } from "node:buffer";
import { TextDecoder } from "node:util";
import { InputError } from "../../errors.js";
import { describeProblem } from "../../problems/problems.js";

const CURE = 'save it as UTF-8 ("CSV UTF-8" in Excel).';
const SAMPLE_MARGIN = 30;

/** What Western text does not hold, as patterns over bytes. */
const NOT_WESTERN = [
  // Bytes that Windows-1252 leaves unused.
  /[\x81\x8d\x8f\x90\x9d]/,
  // A word of another script: four bytes in a row that are no quote, dash or space.
  /[\x80-\x83\x86-\x8c\x98-\x9f\xa1-\xaa\xac-\xba\xbc-\xff]{4}/,
  // A capital after a small letter, as Mac Roman gives, or UTF-8 that has lost a byte.
  /[a-z]{2}[\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]|\xe2\x80/,
  // A sign inside a word, as the code pages of DOS and Central Europe give.
  /[A-Za-z][\x82-\x84\x86-\x89\xa1-\xa5\xb1\xb3\xb9\xbe\xbf][a-z]{2}/,
];
const UTF8_SEQUENCE = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}/g;
/** A word's last letter and the marks after it, as in `groß“` and `été »`, can be UTF-8 by chance. */
const WORD_END = /^[\xc9\xd3\xdf\xe0\xe1\xe8\xe9\xed][\x85\x91-\x94\x96\x97\x99\xa0\xab\xae\xbb]+$/;

/**
 * Decodes the rows of one file, in order. They are UTF-8, or else all Windows-1252, which is what Excel's
 * plain "CSV" is in the West. Bytes do not name their encoding, so that is assumed only where nothing speaks
 * against it, and with a warning.
 */
export class RowDecoder {
  private mustBeUtf8: boolean;
  private assumed?: { readonly decoder: TextDecoder; readonly line: number };

  /** `head` is the file's first bytes, with its byte order mark if it has one. */
  constructor(
    private readonly file: string,
    head: Buffer,
    private readonly warn?: (text: string) => void,
  ) {
    this.mustBeUtf8 = !couldBeWestern(head);
  }

  /** The text of a row or a cell. Throws an `InputError` that does not name its place. */
  decode(bytes: Buffer, line: number): string {
    if (!this.assumed) {
      const text = bytes.toString();
      if (!text.includes("\uFFFD") || isUtf8(bytes)) {
        this.mustBeUtf8 ||= text.length < bytes.length;
        return text;
      }
    }
    if (this.mustBeUtf8 || !couldBeWestern(bytes)) {
      throw new InputError(
        this.assumed
          ? `the row is not Windows-1252 text, which line ${this.assumed.line} was taken for. Mend it, and ${CURE}`
          : `the row is not UTF-8 text. The file is damaged, or in an older encoding: ${CURE}`,
      );
    }
    const isFirst = !this.assumed;
    this.assumed ??= { decoder: new TextDecoder("windows-1252"), line };
    // Streaming, because some releases of Node.js otherwise take Windows-1252 for Latin-1.
    const text = this.assumed.decoder.decode(bytes, { stream: true });
    if (isFirst) this.warnOf(text, line);
    return text;
  }

  private warnOf(decoded: string, line: number): void {
    const at = decoded.search(/\P{ASCII}/u);
    const sample = JSON.stringify(decoded.slice(Math.max(0, at - SAMPLE_MARGIN), at + SAMPLE_MARGIN));
    const text = `the file is not UTF-8, and is read as Windows-1252: ${sample}. If that looks wrong, ${CURE}`;
    this.warn?.(describeProblem({ file: this.file, line, text }));
  }
}

function couldBeWestern(bytes: Buffer): boolean {
  const text = bytes.toString("latin1");
  if (NOT_WESTERN.some((pattern) => pattern.test(text))) return false;
  return (text.match(UTF8_SEQUENCE) ?? []).every((sequence) => WORD_END.test(sequence));
}
