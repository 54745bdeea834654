import type {
  ResponseFunctionToolCall,
  ResponseOutputItem,
  ResponseOutputMessage,
  ResponseReasoningItem,
  ResponseStreamEvent,
} from "openai/resources/responses/responses";
import { type Item, packThinking } from "./items.js";

type Unnumbered<Event> = Event extends unknown ? Omit<Event, "sequence_number"> : never;

/** A stream's event, before it has its place in the sequence. */
export type OutputEvent = Unnumbered<ResponseStreamEvent>;

/** Where a reply's text goes: into a message, a reasoning item's content, or that item's summary. */
type TextKind = "message" | "reasoning" | "summary";

type Status = "in_progress" | "completed" | "incomplete";

interface OpenText {
  readonly kind: TextKind;
  readonly at: { readonly item_id: string; readonly output_index: number };
  text: string;
}

/** Builds a response's items and the events that tell of them. A whole response and a stream both use it. */
export class OutputBuilder {
  /** The finished items. */
  readonly output: ResponseOutputItem[] = [];
  /** The same by id, as a later request would send them. */
  readonly items = new Map<string, Item>();
  private open?: OpenText;

  /** `stem` makes the items' ids. With `packsThinking`, reasoning items have `encrypted_content`. */
  constructor(
    private readonly stem: string,
    private readonly packsThinking: boolean,
    private readonly emit: (event: OutputEvent) => void,
  ) {}

  /** Adds text to the open item, or begins one if that is of another kind. */
  write(kind: TextKind, delta: string): void {
    const open = this.open?.kind === kind ? this.open : this.begin(kind);
    if (!delta) return;
    open.text += delta;
    const at = { ...open.at, delta };
    if (kind === "summary")
      this.emit({ type: "response.reasoning_summary_text.delta", ...at, summary_index: 0 });
    else if (kind === "reasoning")
      this.emit({ type: "response.reasoning_text.delta", ...at, content_index: 0 });
    else this.emit({ type: "response.output_text.delta", ...at, content_index: 0, logprobs: [] });
  }

  /** Adds a whole call. */
  call(call: Pick<ResponseFunctionToolCall, "call_id" | "name" | "arguments">): void {
    this.close("completed");
    const at = this.nextPlace("fc");
    const item = { id: at.item_id, type: "function_call", ...call } as const;
    this.added({ ...item, arguments: "", status: "in_progress" });
    this.emit({ type: "response.function_call_arguments.delta", ...at, delta: call.arguments });
    this.emit({
      type: "response.function_call_arguments.done",
      ...at,
      name: call.name,
      arguments: call.arguments,
    });
    this.done({ ...item, status: "completed" }, { type: "function_call", ...call });
  }

  /** Ends the open item, if there is one. */
  close(status: Status): void {
    if (!this.open) return;
    const { kind, at, text } = this.open;
    this.open = undefined;
    if (kind === "summary")
      this.emit({ type: "response.reasoning_summary_text.done", ...at, summary_index: 0, text });
    else if (kind === "reasoning")
      this.emit({ type: "response.reasoning_text.done", ...at, content_index: 0, text });
    else this.emit({ type: "response.output_text.done", ...at, content_index: 0, text, logprobs: [] });
    this.partEvent("done", { kind, at, text });
    const item = textItem(kind, at.item_id, status, [text]);
    if (item.type === "reasoning" && this.packsThinking) item.encrypted_content = packThinking(text);
    this.done(
      item,
      kind === "message" ? { type: kind, role: "assistant", text } : { type: "reasoning", text },
    );
  }

  private begin(kind: TextKind): OpenText {
    this.close("completed");
    this.open = { kind, at: this.nextPlace(kind === "message" ? "msg" : "rs"), text: "" };
    this.added(textItem(kind, this.open.at.item_id, "in_progress", []));
    this.partEvent("added", this.open);
    return this.open;
  }

  private partEvent(stage: "added" | "done", { kind, at, text }: OpenText): void {
    if (kind === "summary") {
      const part = summaryPart(text);
      this.emit({ type: `response.reasoning_summary_part.${stage}`, ...at, summary_index: 0, part });
    } else {
      const part = kind === "message" ? messagePart(text) : reasoningPart(text);
      this.emit({ type: `response.content_part.${stage}`, ...at, content_index: 0, part });
    }
  }

  private nextPlace(prefix: string): OpenText["at"] {
    const index = this.output.length;
    return { item_id: `${prefix}_${this.stem}_${index}`, output_index: index };
  }

  private added(item: ResponseOutputItem): void {
    this.emit({ type: "response.output_item.added", output_index: this.output.length, item });
  }

  private done(item: ResponseOutputItem & { id: string }, kept: Item): void {
    this.emit({ type: "response.output_item.done", output_index: this.output.length, item });
    this.output.push(item);
    this.items.set(item.id, kept);
  }
}

const messagePart = (text: string) => ({ type: "output_text" as const, text, annotations: [], logprobs: [] });
const reasoningPart = (text: string) => ({ type: "reasoning_text" as const, text });
const summaryPart = (text: string) => ({ type: "summary_text" as const, text });

function textItem(
  kind: TextKind,
  id: string,
  status: Status,
  texts: readonly string[],
): ResponseOutputMessage | ResponseReasoningItem {
  if (kind === "message")
    return { id, type: kind, role: "assistant", status, content: texts.map(messagePart) };
  if (kind === "summary") return { id, type: "reasoning", status, summary: texts.map(summaryPart) };
  return { id, type: kind, status, summary: [], content: texts.map(reasoningPart) };
}
