/** One `\boxed{}`, and where it lies in the text. */
export interface Box {
  /** Empty if the box is never closed. */
  readonly content: string;
  readonly start: number;
  readonly end: number;
}

/** The outermost boxes of a text, in order, found in one pass. */
export function findBoxes(text: string): Box[] {
  const boxes: Box[] = [];
  const opening = /\\(?:boxed|fbox) ?\{/g;
  for (let match = opening.exec(text); match; match = opening.exec(text)) {
    let end = opening.lastIndex;
    let depth = 1;
    for (; end < text.length && depth > 0; end++) {
      if (text[end] === "\\") end++;
      else if (text[end] === "{") depth++;
      else if (text[end] === "}") depth--;
    }
    boxes.push({ content: depth > 0 ? "" : text.slice(opening.lastIndex, end - 1), start: match.index, end });
    opening.lastIndex = end;
  }
  return boxes;
}
