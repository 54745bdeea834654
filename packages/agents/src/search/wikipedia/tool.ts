import { createRequire } from "node:module";
import { inject } from "tsyringe";
import { z } from "zod";
import { InputError, PluginOptions, type Tool, type ToolContext, tool } from "../../../../core/src/index.js";
import { oncePerRun } from "../once-per-run.js";
import { formatResults, queryParameters } from "../results.js";
import { ActionApi } from "./action-api.js";

/** Wikipedia's search refuses a longer one. */
const MAX_QUERY_LENGTH = 300;

const options = z.object({
  language: z
    .string()
    .regex(/^[a-z]+(-[a-z]+)*$/, "expected a language code, such as de")
    .default("en")
    .describe("Which Wikipedia to search"),
  url: z
    .url({ protocol: /^https?$/ })
    .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), "a user name or password in it is not supported")
    .optional()
    .describe("The api.php of another MediaWiki, such as a mirror"),
  contact: z
    .string()
    .regex(/^[ -~]+$/, "expected an email address or a URL, in ASCII")
    .optional()
    .describe("Your email address or URL, for the User-Agent")
    .meta({ mayChange: true }),
  // The bounds of TextExtracts.
  results: z.int().min(1).max(20).default(3).describe("Articles per search"),
  extractLength: z.int().min(1).max(1200).default(1200).describe("About how many characters of each"),
  concurrency: z.int().min(1).default(1).describe("The most requests at once").meta({ mayChange: true }),
  retries: z
    .int()
    .min(0)
    .default(4)
    .describe("Further tries when the wiki is busy or out of reach")
    .meta({ mayChange: true }),
});

const pagesSchema = z.object({
  pages: z.array(
    z.object({ title: z.string(), index: z.number().default(0), extract: z.string().optional() }),
  ),
});

const apiOf = oncePerRun(({ url, language, contact, concurrency, retries }: z.output<typeof options>) => {
  if (!url && !contact) {
    throw new InputError(
      "Wikimedia requires a way to contact its API's users. Add --option wikipedia.contact=EMAIL.",
    );
  }
  const { version } = createRequire(import.meta.url)("espalier-rl/package.json");
  const userAgent = `espalier-rl-bot/${version}${contact ? ` (${contact})` : ""}`;
  return new ActionApi({
    url: url ?? `https://${language}.wikipedia.org/w/api.php`,
    userAgent,
    concurrency,
    retries,
  });
});

/** Searches Wikipedia, or any MediaWiki, and returns the start of each article that it finds. */
@tool("wikipedia", {
  options,
  description: "Searches Wikipedia, and returns the introductions of the best articles.",
  parameters: queryParameters,
})
export class Wikipedia implements Tool<{ query: string }> {
  constructor(@inject(PluginOptions) private readonly settings: z.output<typeof options>) {}

  checkTasks(): void {
    apiOf(this.settings);
  }

  async call({ query }: { query: string }, ctx: ToolContext): Promise<string> {
    const words = query.trim().replace(/\s+/g, " ");
    if (words === "" || words.length > MAX_QUERY_LENGTH) {
      throw new Error(`A query must have 1 to ${MAX_QUERY_LENGTH} characters.`);
    }
    const { results, extractLength } = this.settings;
    const search = { generator: "search", gsrsearch: words, gsrlimit: String(results) };
    const extracts = { prop: "extracts", exintro: "1", explaintext: "1", exchars: String(extractLength) };
    // How long the queue is depends on other episodes, so it must not run this one's clocks down.
    const found = await ctx.untimed(apiOf(this.settings).query({ ...search, ...extracts }, ctx.signal));
    // A search that finds nothing has no pages. Those of any other come in no order, with their rank.
    const pages = pagesSchema.safeParse(found).data?.pages.sort((a, b) => a.index - b.index) ?? [];
    if (pages.length > 0 && pages.every(({ extract }) => extract === undefined)) {
      ctx.warn("The wiki gives titles and no text. It needs the TextExtracts extension.");
    }
    return formatResults(pages.map(({ title, extract = "" }) => ({ name: title, text: extract })));
  }
}
