import { inject } from "tsyringe";
import { z } from "zod";
import { type Episode, InputError, PluginOptions, type Reward, reward } from "../../core/src/index.js";
import { findBoxes } from "./boxes.js";
import { parseJson } from "./json.js";
import { nameList } from "./names.js";
import { Pattern, patternOptions } from "./pattern.js";
import { replyParts } from "./reply.js";
import { tagName } from "./tags.js";

const options = z.object({
  ...patternOptions,
  tags: nameList(tagName).describe("Tags that must each appear once, in this order, and hold something"),
  json: z.boolean().default(false).describe("The reply must be one JSON object or array, and nothing else"),
  boxed: z.boolean().default(false).describe("The reply's last \\boxed{} must be whole and hold something"),
  thinking: z.boolean().default(false).describe("The reply must think, and then answer"),
});

/** 1 if the last reply meets every condition that is set, and else 0. */
@reward("format", { options, description: "1 if the reply has a pattern, tags, JSON, a box or thinking" })
export class Format implements Reward {
  static readonly options = options;
  private readonly pattern?: Pattern;

  constructor(@inject(PluginOptions) protected readonly settings: z.output<typeof options>) {
    const { pattern, tags, json, boxed, thinking } = settings;
    this.pattern = Pattern.of(settings);
    if (pattern === undefined && tags.length === 0 && !json && !boxed && !thinking) {
      throw new InputError(
        "It has nothing to check. Set pattern, tags, json, boxed or thinking, as in --option format.boxed=true.",
      );
    }
  }

  async score(episode: Episode<unknown>): Promise<number> {
    const { pattern = "", tags, json, boxed, thinking } = this.settings;
    const { thinking: thought, answer, whole } = replyParts(episode);
    // Thinking is looked at only by a condition that names its tag.
    const searched = /<\\?\/?think>/.test(pattern) ? whole : answer;
    return Number(
      (!tags.includes("think") || hasTags(whole, ["think"])) &&
        hasTags(
          answer,
          tags.filter((tag) => tag !== "think"),
        ) &&
        (!json || parseJson(answer) instanceof Object) &&
        (!boxed || (findBoxes(answer).at(-1)?.content ?? "").trim() !== "") &&
        (!thinking || (thought.trim() !== "" && answer.trim() !== "")) &&
        (!this.pattern || (await this.pattern.lastMatch(searched)) !== undefined),
    );
  }

  async dispose(): Promise<void> {
    await this.pattern?.close();
  }
}

function hasTags(text: string, names: readonly string[]): boolean {
  let position = 0;
  return names.every((name) => {
    const [open, close] = [`<${name}>`, `</${name}>`];
    const [start, end] = [text.indexOf(open), text.indexOf(close)];
    const isOnce = start === text.lastIndexOf(open) && end === text.lastIndexOf(close);
    const isInPlace = start >= position && end > start;
    position = end;
    return isOnce && isInPlace && text.slice(start + open.length, end).trim() !== "";
  });
}
