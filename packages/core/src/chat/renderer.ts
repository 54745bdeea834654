import { hash } from "node:crypto";
import { BoundedCache } from "../bounded-cache.js";
import type { Message } from "../contracts/chat.js";
import { InputError, messageOf } from "../errors.js";
import { type ChosenFormat, pastLimit } from "./choose-format.js";
import { TemplateLimitError } from "./jinja/budget.js";
import { loadJson, type TemplateValue, templateValue } from "./jinja/python-json.js";
import { messageValue, type PlainMessage, plainMessage } from "./messages.js";
import { type ReasoningMode, type TemplateSettings, templateVariables } from "./reasoning-mode.js";
import { withSingleCalls } from "./single-calls.js";

/** A list of tools as a template reads it, and a hash of its JSON. */
interface ToolList {
  readonly value: TemplateValue;
  readonly digest: string;
}

/** What a template is told besides the messages. */
interface Rendering {
  readonly tools?: ToolList;
  /** Whether the text ends in the generation prompt. */
  readonly forReply: boolean;
  /** From `variablesFor`. The default is the run's. */
  readonly variables?: string;
}

/** Turns conversations into text with a model's template. What a message or a tool says is guarded in it. */
export class ChatRenderer {
  private readonly printsIds: boolean;
  private readonly toolLists = new BoundedCache<ToolList>(2 ** 20);

  constructor(
    private readonly modelName: string,
    private readonly format: ChosenFormat,
    private readonly guard: (text: string) => string,
    private readonly mode: ReasoningMode | undefined,
  ) {
    this.printsIds = /\.id\b|['"]id['"]|tool_call_id/.test(format.layout.template);
  }

  /** The messages as the template takes them, which may be more than were given. */
  turnsOf(messages: readonly Message[]): readonly Message[] {
    return this.format.layout.oneCallPerTurn ? withSingleCalls(messages) : messages;
  }

  /** All of a turn that can change the text. */
  readonly plain = (turn: Message): PlainMessage => plainMessage(turn, this.printsIds);

  /** A message as the template reads it. */
  readonly value = (message: PlainMessage): TemplateValue => messageValue(message, this.guard);

  /** Throws an `InputError` if the template cannot show tools. */
  toolList(json: string | undefined): ToolList | undefined {
    if (json === undefined) return undefined;
    if (!this.format.layout.showsTools) throw new InputError("This model's chat template cannot show tools.");
    return (
      this.toolLists.get(json) ??
      this.toolLists.set(json, { value: loadJson(json, this.guard), digest: hash("sha256", json, "base64") })
    );
  }

  /** The template's variables for a request, as a JSON object. */
  variablesFor(settings?: TemplateSettings): string {
    return templateVariables(this.mode, settings);
  }

  /** `messages` are from `value`. Throws an `InputError` if the template refuses them or passes a limit. */
  render(messages: TemplateValue[], { tools, forReply, variables = this.variablesFor() }: Rendering): string {
    if (messages.length === 0) throw new InputError("A conversation needs at least one message.");
    try {
      const given = loadJson(variables, this.guard);
      return this.format.template.render(templateValue.array(messages), tools?.value, forReply, given);
    } catch (error) {
      if (error instanceof TemplateLimitError) throw pastLimit(this.modelName, error);
      throw new InputError(`The model's chat template refused these messages: ${messageOf(error)}`);
    }
  }
}
