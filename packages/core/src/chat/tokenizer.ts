import { hash } from "node:crypto";
import { BoundedCache } from "../bounded-cache.js";
import type { Message, ToolDefinition } from "../contracts/chat.js";
import type { ThinkingReader, ToolSyntax } from "../contracts/chat-format.js";
import type { VisionSettings } from "../contracts/images.js";
import type { ModelFiles } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { ConversationImages, type TokensWithImages } from "../images/conversation-images.js";
import { type ImageOptions, ImageProcessor } from "../images/processor.js";
import type { SequenceImage } from "../images/sequence-image.js";
import { type ChosenFormat, type ChosenLayout, chooseFormat, plainTemplate } from "./choose-format.js";
import { type EncodedConversation, maskTurns, trainedTurns } from "./conversation.js";
import { Encoder, unusableTokenizer } from "./encoder.js";
import { readTokenizerFiles, rememberTexts } from "./files/tokenizer-files.js";
import { cannotFit, type PlainMessage } from "./messages.js";
import type { ReasoningMode, TemplateSettings } from "./reasoning-mode.js";
import { ChatRenderer } from "./renderer.js";
import { ThinkingParser, type ThinkingStart, thinkingAfter } from "./thinking.js";
import { type Bytes, textOf, Vocabulary } from "./vocabulary.js";

/** What a chat template may print, besides the messages. */
export interface ChatTokenizerOptions extends ImageOptions {
  /** Without it, images are refused. */
  readonly vision?: VisionSettings;
  /** The day that the template takes for today, as YYYY-MM-DD. The default is the day of loading. */
  readonly date?: string;
  /** The same as the mode `disabled`, which it overrules. */
  readonly disableThinking?: boolean;
  /** The mode of a request that names none. The default is the template's own. */
  readonly reasoningMode?: ReasoningMode;
}

/** What a tokenizer was made from. It gives another thread the same one, whatever has become of the files. */
export interface TokenizerRecipe {
  readonly name: string;
  readonly texts: ReadonlyMap<string, string | undefined>;
  readonly options: ChatTokenizerOptions;
  readonly layout: ChosenLayout;
}

/** A tokenized conversation. Equal conversations may share one. */
export interface Prompt {
  readonly tokens: readonly number[];
  readonly images?: readonly SequenceImage[];
  /** A hash of the tokens and the images. */
  readonly digest: string;
  readonly thinking: ThinkingStart;
}

const CACHED_CHARACTERS = 2 ** 23;
const NO_TOKEN = -1;

/** A model's tokenizer and chat template. For a model with no tokenizer files, it knows only the end ids. */
export class ChatTokenizer {
  /** The token that the template ends an assistant's turn with. */
  readonly endOfTurnId: number;
  /** @internal The token that it ends a turn of tool calls with. */
  readonly endOfCallsId: number;
  /** Any of these ends a reply. */
  readonly endTokenIds: readonly number[];
  private readonly markerIds: ReadonlySet<number | undefined>;
  private readonly renderer: ChatRenderer;
  private readonly prompts = new BoundedCache<Prompt>(
    CACHED_CHARACTERS,
    (key, prompt) => key.length + 8 * prompt.tokens.length,
  );

  private constructor(
    /** @internal */
    readonly recipe: TokenizerRecipe,
    /** Undefined for a model that reads only text. */
    readonly imageProcessor: ImageProcessor | undefined,
    private readonly encoder: Encoder,
    /** @internal */
    readonly vocabulary: Vocabulary,
    private readonly format: ChosenFormat,
    readonly eosTokenId: number,
    otherEndIds: readonly number[],
    /** Whether the model has a tokenizer. Without one it takes and gives token ids, and its text is empty. */
    readonly hasText: boolean,
  ) {
    const { disableThinking, reasoningMode } = recipe.options;
    const mode = disableThinking ? "disabled" : reasoningMode;
    this.renderer = new ChatRenderer(recipe.name, format, encoder.guard, mode);
    const { thinking, endTokens = [] } = format.layout;
    const markers = [...(format.markers ?? []), ...(thinking ? [thinking.open, thinking.close] : [])];
    this.markerIds = new Set(markers.map((marker) => encoder.idOf(marker)));
    this.endOfTurnId = this.findEndOfTurn() ?? eosTokenId;
    const idOf = (token?: string) => (token === undefined ? undefined : encoder.idOf(token));
    this.endOfCallsId = idOf(format.tools?.endToken) ?? this.endOfTurnId;
    const formatIds = [this.endOfCallsId, ...endTokens.flatMap((token) => idOf(token) ?? [])];
    this.endTokenIds = [...new Set([eosTokenId, this.endOfTurnId, ...otherEndIds, ...formatIds])].filter(
      (id) => id !== NO_TOKEN,
    );
  }

  /** @internal Reads a model's tokenizer files. Throws an `InputError` that names a damaged one. */
  static async load(
    source: ModelFiles,
    options: ChatTokenizerOptions = {},
    layout?: ChosenLayout,
  ): Promise<ChatTokenizer> {
    const date = new Date(options.date ?? Date.now());
    if (Number.isNaN(date.getTime()))
      throw new InputError(`"${options.date}" is not a date: use YYYY-MM-DD.`);
    const { files, texts } = rememberTexts(source);
    const read = await readTokenizerFiles(files);
    let encoder: Encoder;
    let vocabulary: Vocabulary;
    try {
      encoder = new Encoder(read, files.name);
      vocabulary = new Vocabulary(encoder.pieces, read.addedTokens, read.definition.decoder);
    } catch (error) {
      throw unusableTokenizer(files.name, error);
    }
    const endIds = read.endTokenIds.filter((id) => !read.found || vocabulary.bytes[id] !== undefined);
    const eosTokenId = encoder.idOf(read.namedTokens.eos_token) ?? endIds.at(0) ?? NO_TOKEN;
    if (eosTokenId === NO_TOKEN && read.found) {
      throw new InputError(`${files.name} names no end token. Set eos_token in its tokenizer_config.json.`);
    }
    const spell = (ids: readonly number[]) => textOf(ids.map((id) => vocabulary.bytes[id]).join(""));
    const [bos, eos] = [spell(encoder.frame.before), spell([eosTokenId])];
    const constants = { eos_token: eos, ...read.namedTokens };
    const format = await chooseFormat(files, { fallback: plainTemplate(bos, eos), constants, date, layout });
    encoder.alsoGuard(format.layout.controlTokens ?? []);
    return new ChatTokenizer(
      { name: files.name, texts, options: { ...options, date: date.toISOString() }, layout: format.layout },
      options.vision && (await ImageProcessor.load(files, options.vision, options)),
      encoder,
      vocabulary,
      format,
      eosTokenId,
      endIds,
      read.found,
    );
  }

  /** Throws an `InputError` if the model has no tokenizer. */
  requireText(): void {
    if (this.hasText) return;
    throw new InputError(
      `${this.recipe.name} has no tokenizer.json, nor vocab.json and merges.txt, so it takes only ` +
        "token ids. Save its tokenizer into that folder with transformers.",
    );
  }

  /** One more than the highest token id. A model's embedding may have more rows. */
  get size(): number {
    return this.vocabulary.bytes.length;
  }

  /** The Jinja template in use, with whatever its format added. A saved model should carry it. */
  get chatTemplate(): string {
    return this.layout.template;
  }

  /** @internal The markers of the model's chat format. */
  get layout(): ChosenLayout {
    return this.format.layout;
  }

  /** @internal How the template writes tool calls, if it can. */
  get toolSyntax(): ToolSyntax | undefined {
    return this.format.tools;
  }

  /** @internal Takes the thinking out of one reply. */
  thinkingReader(start: ThinkingStart): ThinkingReader {
    return this.format.reader?.() ?? new ThinkingParser(start, this.layout.thinking);
  }

  /**
   * Encodes text as `transformers` does: special tokens in it count, and BOS is added if it is due and
   * absent. It gives up soon after it has more than `maxTokens` ids.
   */
  encode(text: string, { addSpecialTokens = true, maxTokens = Number.POSITIVE_INFINITY } = {}): number[] {
    this.requireText();
    const ids = this.encoder.encodeUnguarded(text, maxTokens);
    if (!addSpecialTokens) return ids;
    const { before, after } = this.encoder.frame;
    return [...(before.every((id, i) => ids[i] === id) ? [] : before), ...ids, ...after];
  }

  /** The text of some ids. Ids that the tokenizer does not have spell nothing. */
  decode(ids: readonly number[], { skipSpecialTokens = false } = {}): string {
    this.requireText();
    const { vocabulary } = this;
    const kept = skipSpecialTokens ? ids.filter((id) => !vocabulary.isSpecial(id)) : ids;
    const text = textOf(Array.from(kept, (id) => vocabulary.bytes[id] ?? "").join(""));
    return vocabulary.dropsFirstSpace && text[0] === " " ? text.slice(1) : text;
  }

  /** Renders and encodes a conversation. Special-token text inside a message or a tool stays text. */
  encodeChat(
    messages: readonly Message[],
    options: { tools?: readonly ToolDefinition[]; addGenerationPrompt?: boolean } = {},
  ): number[] {
    return this.encodePrompt(messages, options).tokens;
  }

  /** As `encodeChat`, with the images that some of the tokens stand for. A model needs both. */
  encodePrompt(
    messages: readonly Message[],
    options: { tools?: readonly ToolDefinition[]; addGenerationPrompt?: boolean } = {},
  ): TokensWithImages {
    this.requireText();
    const { renderer } = this;
    const images = new ConversationImages(messages, this.imageProcessor);
    const values = renderer.turnsOf(messages).map(renderer.plain).map(renderer.value);
    const tools = renderer.toolList(jsonOf(options.tools));
    const text = renderer.render(values, { tools, forReply: options.addGenerationPrompt ?? true });
    return images.place(this.encoder.encode(text));
  }

  /**
   * Encodes a conversation to learn from. Each assistant message without `weight: 0` carries loss, from its
   * first token to its end-of-turn token, after the prompt that `encodeChat` makes of the messages before it.
   */
  encodeConversation(
    messages: readonly Message[],
    options: { tools?: readonly ToolDefinition[]; maxTokens?: number } = {},
  ): EncodedConversation {
    this.requireText();
    const { renderer } = this;
    const turns = renderer.turnsOf(messages);
    const plain = turns.map(renderer.plain);
    const values = plain.map(renderer.value);
    const tools = renderer.toolList(jsonOf(options.tools));
    const render = (count: number, last?: PlainMessage) => {
      const shown = values.slice(0, count).concat(last ? renderer.value(last) : []);
      return renderer.render(shown, { tools, forReply: !last });
    };
    const images = new ConversationImages(messages, this.imageProcessor);
    if (images.count > 0) images.place(this.encoder.encode(render(turns.length - 1, plain.at(-1))));
    const encode = (text: string) => images.expand(this.encoder.encode(text));
    const text = { messages: plain, render, guard: this.encoder.guard, encode };
    const encoded = maskTurns(this, text, trainedTurns(turns), options.maxTokens ?? Infinity);
    return { ...encoded, sequences: encoded.sequences.map((sequence) => images.locate(sequence)) };
  }

  /**
   * @internal
   * As `encodeChat`, for a server: the tools come as the JSON that the client wrote, results are cached, and
   * a conversation of more than `maxTokens` tokens gives undefined without being encoded to its end.
   * An image is still the one token that the template writes: `ConversationImages` expands it.
   */
  prompt(
    messages: readonly Message[],
    toolsJson: string | undefined,
    maxTokens: number,
    settings?: TemplateSettings,
  ): Prompt | undefined {
    this.requireText();
    const { renderer } = this;
    const { longestToken } = this.vocabulary;
    const plain = renderer.turnsOf(messages).map(renderer.plain);
    if (cannotFit(plain, toolsJson, maxTokens, longestToken)) return undefined;
    const tools = renderer.toolList(toolsJson);
    const variables = renderer.variablesFor(settings);
    const key = (tools?.digest ?? "") + variables + JSON.stringify(plain);
    const cached = this.prompts.get(key);
    if (cached) return cached.tokens.length <= maxTokens ? cached : undefined;
    const text = renderer.render(plain.map(renderer.value), { tools, forReply: true, variables });
    if (text.length > maxTokens * longestToken) return undefined;
    const tokens = this.encoder.encode(text, maxTokens);
    if (tokens.length > maxTokens) return undefined;
    const thinking = this.layout.thinking ? thinkingAfter(text, this.layout.thinking) : "none";
    return this.prompts.set(key, { tokens, digest: hash("sha256", tokens.join(), "base64"), thinking });
  }

  /** @internal What a token adds to a reply's text. A special token adds nothing, unless it is a reply's tag. */
  replyBytes(id: number): Bytes {
    if (this.vocabulary.isSpecial(id) && !this.markerIds.has(id)) return "";
    return this.vocabulary.bytes[id] ?? "";
  }

  /**
   * @internal
   * Tokens that spell `bytes` in a reply, after `context`. Where it can, it gives the ones that encoding the
   * whole would give. Undefined if the vocabulary cannot spell them.
   */
  spell(context: Bytes, bytes: Bytes): number[] | undefined {
    // The line break stands for the prompt, and takes the space that sentencepiece puts before a text.
    for (const before of [`\n${context}`, "\n"]) {
      const ids = this.encoder.encodeUnguarded(textOf(before + bytes));
      let start = ids.length;
      let spelled = "";
      while (start > 0 && spelled.length < bytes.length) spelled = this.replyBytes(ids[--start]) + spelled;
      const tail = ids.slice(start);
      if (spelled === bytes && tail.every((id) => this.replyBytes(id) !== "")) return tail;
    }
    const ids: number[] = [];
    for (let rest = bytes; rest; ) {
      const id = this.vocabulary.longestPrefix(rest);
      if (id === undefined) return undefined;
      ids.push(id);
      rest = rest.slice(this.replyBytes(id).length);
    }
    return ids;
  }

  /** A base model's `eos_token` is often not the token that its template ends turns with. */
  private findEndOfTurn(): number | undefined {
    if (!this.hasText) return undefined;
    const reply = "trial reply";
    const messages = [
      { role: "user", content: "?" },
      { role: "assistant", content: reply },
    ].map(this.renderer.value);
    try {
      const after = this.renderer.render(messages, { forReply: false }).split(reply).at(1) ?? "";
      const id = this.encoder.encode(after.trimStart()).at(0);
      return id !== undefined && this.vocabulary.isSpecial(id) ? id : undefined;
    } catch {
      // A template that insists on some other conversation is still usable, with the tokenizer's end token.
      return undefined;
    }
  }
}

function jsonOf(tools: readonly ToolDefinition[] = []): string | undefined {
  return tools.length > 0 ? JSON.stringify(tools) : undefined;
}
