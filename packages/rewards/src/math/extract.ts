import { type Box, findBoxes } from "../boxes.js";
import { parseJson } from "../json.js";
import { outsideThinking } from "../thinking.js";
import {
  isAfterthought,
  lastQuantity,
  numberedSentences,
  quantities,
  resultOf,
  sentences,
  stressed,
  WINDOW,
  withoutCircumstances,
} from "./prose.js";

// These patterns see the whole reply, on the main thread, so each of their repetitions is bounded.
const MARKERS = [
  /<answer>/g,
  // Markdown's headings start with #### too, but are followed by words and then by more lines.
  /####(?= {0,9}(?:[^\s#]{0,40}\d[^\s#]{0,40} {0,9}\r?\n|[^\n#]{1,200}$))/g,
  /\bfinal answer\b[* ]{0,4}(?:is\b|[:=\n])/gi,
  /\banswer\b[* ]{0,4}(?:is\b|[:=\n])|(?<=^|\n)A:(?=[^\n]{1,200}$)/gi,
];
const BARE_BOX = /\\boxed ?(-?\d{1,40}(?:[.,/]\d{1,40}){0,9})(?=\.?(?: ?\$| ?\\[)\]]|\n|$)|\. )/g;
/** What lies between a marker and its answer, less a star that opens italics. */
const LEAD = /^(?:[\s:]|\*(?![^\s*]+\*(?!\*)))+/;
const BOUND = /^(?:at (?:least|most)|over|under|above|below|up to)\b/i;
const REASON = /^\(?(?:because|since|which|as|so)$/i;

/**
 * The ways to read the one final answer of a reply: none, if it gives no answer.
 * With `unmarked`, a reply that marks none is read whole, and by its last number.
 */
export function replyReadings(reply: string, unmarked: boolean): string[] {
  const text = withBraces(outsideThinking(reply)?.trim() ?? "");
  const fallback = () => {
    if (!unmarked) return [];
    return /\s/.test(text) ? [text, ...lastQuantity(text)] : [text.replace(/^[*`]{1,3}|[*`]{1,3}\.?$/g, "")];
  };
  return (markedReadings(text, fallback) ?? fallback()).map((reading) => reading.trim()).filter(isReadable);
}

/** The answer in a gold text, which may be a whole worked solution. */
export function goldReadings(gold: string): string[] {
  const text = withBraces(gold.trim());
  const [fullest = text, ...rest] = markedReadings(text, () => []) ?? [];
  // Of several boxes or an equation, the last part alone must not do.
  const whole = findBoxes(text).length > 0 || fullest.includes("=");
  return [fullest, ...(whole ? [] : rest)].map((reading) => reading.trim());
}

/** MATH's solutions have `$\boxed 9$`, and so models write it too. */
function withBraces(text: string): string {
  return text.replace(BARE_BOX, "\\boxed{$1}");
}

function isReadable(reading: string): boolean {
  return reading !== "" && reading.length <= WINDOW;
}

function markedReadings(text: string, fallback: () => string[]): string[] | undefined {
  const boxes = findBoxes(text);
  if (boxes.length > 0) return boxedReadings(text, boxes);
  const member = text.startsWith("{") && (parseJson(text) as { answer?: unknown } | undefined)?.answer;
  if (typeof member === "string" || typeof member === "number") {
    return statedReadings(sentences(String(member).slice(0, WINDOW)), () => []);
  }
  for (const marker of MARKERS) {
    let last: RegExpExecArray | undefined;
    for (const match of text.matchAll(marker)) last = match;
    if (!last) continue;
    const end = last.index + last[0].length;
    const following = text.slice(end, end + WINDOW).split("</answer>")[0];
    const stated = sentences(following.replace(LEAD, ""));
    if (/^answer\W+$/i.test(last[0]) && isWorking(stated)) return undefined;
    const [first = [], next] = stated;
    const found = quantities(first);
    const bold = found.length > 1 && stressed(numberedSentences(following)[0] ?? "", found);
    return statedReadings(bold ? [[bold], next] : stated, fallback);
  }
  return undefined;
}

/** Boxes with only "and" or a comma between them may be one list. With "or" between them, they must be. */
function boxedReadings(text: string, boxes: Box[]): string[] {
  const last = boxes[boxes.length - 1].content;
  let list = last;
  let alternatives = false;
  for (let index = boxes.length - 1; index > 0 && list.length <= WINDOW; index--) {
    const gap = text.slice(boxes[index - 1].end, boxes[index].start);
    if (gap.length > 60) break;
    const joint = gap.replace(/\\text|\\q?quad|\\[,; ]|\b[a-z] ?=|[\s$\\()[\]{}*]/g, "");
    const or = /^[,.]?or(?:maybe|perhaps|possibly)?$/i.test(joint);
    if (!or && !/^(?:,|,?and)$/.test(joint)) break;
    alternatives ||= or;
    list = `${boxes[index - 1].content}${or ? " or" : ","} ${list}`;
  }
  return alternatives || list === last ? [list] : [list, last];
}

/** "Answer:" may head the whole working, which opens with words and has more numbers to come. */
function isWorking([first = [], ...later]: string[][]): boolean {
  const opensWithWords = first.length > 2 && /^[A-Za-z]{2}/.test(first[0]);
  return opensWithWords && later.some((words) => quantities(words).length > 0);
}

/** The sentence after a marker, and its quantity if it has just one. */
function statedReadings([sentence = [], next]: string[][], fallback: () => string[]): string[] {
  if (isAfterthought(next)) return [];
  const reason = sentence.findIndex((word) => REASON.test(word));
  const words = withoutCircumstances(reason > 0 ? sentence.slice(0, reason) : sentence);
  const statement = words.join(" ").replace(/,$/, "");
  if (BOUND.test(statement)) return [statement];
  const found = quantities(words);
  if (found.length === 0) return [statement, ...fallback()];
  return found.length === 1 ? [statement, resultOf(found[0])] : [statement];
}
