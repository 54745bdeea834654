import { inject } from "tsyringe";
import { z } from "zod";
import { InputError, PluginOptions, type Task, type Tool, tool } from "../../../../core/src/index.js";
import { oncePerRun } from "../once-per-run.js";
import { formatResults, queryParameters } from "../results.js";
import { readDocuments } from "./documents.js";
import { indexPassages } from "./passage-index.js";

const options = z.object({
  path: z
    .string()
    .min(1)
    .optional()
    .describe("Offer a tool that searches the text files in this folder")
    .meta({ flag: "search-path", value: "DIR", selects: true, inputPath: true }),
  results: z.int().min(1).default(3).describe("Passages per search"),
  passageLength: z.int().min(20).default(800).describe("The most characters in a passage"),
  maxFileBytes: z
    .int()
    .min(1)
    .default(16 * 2 ** 20)
    .describe("A larger file is left out"),
  maxTotalBytes: z
    .int()
    .min(1)
    .default(32 * 2 ** 20)
    .describe("More text than this is refused")
    .meta({ mayChange: true }),
});

declare module "../../../../core/src/index.js" {
  interface PluginConfig {
    /** The folder that the `search` tool reads. */
    searchPath?: string;
  }
}

const libraryOf = oncePerRun(async (settings: z.output<typeof options>) => {
  if (!settings.path)
    throw new InputError('The tool "search" needs a folder of documents: --search-path DIR.');
  const { documents, note } = await readDocuments(settings.path, settings);
  return { note, find: await indexPassages(documents, settings.passageLength) };
});

/** Keyword search over a folder of text files, which is indexed once for a run. */
@tool("search", {
  options,
  description: "Searches the documents by keywords, and returns the best passages.",
  parameters: queryParameters,
})
export class Search implements Tool<{ query: string }> {
  constructor(@inject(PluginOptions) private readonly settings: z.output<typeof options>) {}

  async checkTasks(_: readonly Task[], { warn }: { warn(text: string): void }): Promise<void> {
    const { note } = await libraryOf(this.settings);
    if (note) warn(note);
  }

  async call({ query }: { query: string }): Promise<string> {
    const { find } = await libraryOf(this.settings);
    return formatResults(find(query, this.settings.results));
  }
}
