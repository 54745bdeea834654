import { z } from "zod";

/** The arguments of a search tool. */
export const queryParameters = z.object({ query: z.string() });

/** What a search tool shows the model. */
export function formatResults(results: readonly { readonly name: string; readonly text: string }[]): string {
  if (results.length === 0) return "No results. Try other words.";
  return results.map(({ name, text }, rank) => `[${rank + 1}] ${name}\n${text}`.trimEnd()).join("\n\n");
}
