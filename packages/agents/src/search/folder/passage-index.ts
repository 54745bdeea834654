import type { Document } from "./documents.js";
import { passagesOf } from "./passages.js";

/** Finds the passages that best match a query, best first. */
export type PassageIndex = (query: string, count: number) => Document[];

/** Bounds the time of one search. */
const MAX_QUERY_TERMS = 32;
const UNSPACED = /([\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}ー]+)/u;

/** Ranks passages by BM25. Ties go to the earlier one, so a query always has the same results. */
export async function indexPassages(documents: readonly Document[], size: number): Promise<PassageIndex> {
  const { default: MiniSearch } = await import("minisearch");
  const passages = documents.flatMap(({ name, text }) =>
    passagesOf(text, size).map((text) => ({ name, text })),
  );
  const index = new MiniSearch({
    fields: ["title", "text"],
    tokenize: termsOf,
    searchOptions: {
      tokenize: (query) => [...new Set(termsOf(query))].slice(0, MAX_QUERY_TERMS),
      // These stand in for stemming, in any language. A number that is nearly the same is another number.
      prefix: (term) => /^\D{4,}$/.test(term),
      fuzzy: (term) => /^\D{5,40}$/.test(term) && 1,
    },
  });
  // In batches, which lets Ctrl-C be heard.
  await index.addAllAsync(
    passages.map(({ name, text }, id) => ({ id, title: name.replace(/\.\w+$/, ""), text })),
    { chunkSize: 500 },
  );
  return (query, count) =>
    index
      .search(query)
      .sort((a, b) => b.score - a.score || a.id - b.id)
      .slice(0, count)
      .map(({ id }) => passages[id]);
}

/** Words without case or accents. Scripts that have no spaces give each character and each pair. */
function termsOf(text: string): string[] {
  const plain = text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .normalize()
    .toLowerCase();
  return plain.split(UNSPACED).flatMap((run, position) => {
    if (position % 2 === 0) return run.match(/[\p{L}\p{N}\p{M}]+/gu) ?? [];
    return [...run].flatMap((char, i, chars) => (i === 0 ? [char] : [char, chars[i - 1] + char]));
  });
}
