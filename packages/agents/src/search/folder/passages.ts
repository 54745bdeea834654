/** Where to cut, best first: between paragraphs, sentences, lines and words. */
const BREAKS = [/\n\s*\n/g, /[.!?]["'”’)]?\s|[。！？]/g, /\n/g, /\s/g];

/** Cuts text into passages of at most `size` characters, each at the best break in its second half. */
export function passagesOf(text: string, size: number): string[] {
  const passages: string[] = [];
  for (let start = 0; start < text.length; ) {
    const window = text.slice(start, start + size);
    const length = start + size < text.length ? cutIn(window) : window.length;
    const passage = window.slice(0, length).trim();
    if (passage !== "") passages.push(passage);
    start += length;
  }
  return passages;
}

function cutIn(window: string): number {
  for (const pattern of BREAKS) {
    const last = [...window.matchAll(pattern)].at(-1);
    const end = last ? last.index + last[0].length : 0;
    if (end >= window.length / 2) return end;
  }
  return /[\ud800-\udbff]$/.test(window) ? window.length - 1 : window.length;
}
