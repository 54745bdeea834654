import type {
  ChatCompletionContentPart,
  ChatCompletionMessageToolCall,
  ChatCompletionToolMessageParam,
} from "openai/resources/chat/completions";
import type { ToolDefinition } from "./chat.js";
import type { AgentContext, ChecksTasks, PluginLifecycle, Task } from "./plugins.js";

/** What a tool is given for one call. `random` is the call's own; `signal` also aborts at its time-out. */
export interface ToolContext<Metadata = Record<string, unknown>> extends Omit<AgentContext, "tools"> {
  readonly task: Task<Metadata>;
  /** True if the model is shown the images in a result. Any other gets a note in their place. */
  readonly seesImages?: boolean;
}

/** Text, content parts, or any other JSON, which the model sees as its JSON text. */
export type ToolResult = string | readonly ChatCompletionContentPart[] | unknown;

/** What a `@tool` class implements. One is built for each episode that calls it. */
export interface Tool<Args = unknown, Metadata = unknown> extends PluginLifecycle, ChecksTasks<Metadata> {
  /** `args` have passed the tool's `parameters`. The message of what it throws goes back to the model. */
  call(args: Args, ctx: ToolContext<Metadata>): ToolResult | Promise<ToolResult>;
}

/** A tool that a source offers. */
export interface SourcedTool extends Pick<Tool<Record<string, unknown>>, "call"> {
  readonly name: string;
  readonly description?: string;
  /** A JSON Schema of an object. The source checks the arguments against it. */
  readonly parameters: Record<string, unknown>;
  /** Where it comes from, for messages. It holds no secret. */
  readonly origin: string;
}

/** A source's tools, for one episode. */
export interface SourcedTools {
  readonly tools: readonly SourcedTool[];
  /** Is called once the episode has been scored. */
  close?(): unknown;
}

/** What a `@toolSource` class implements: tools that are known only at run time, such as an MCP server's. */
export interface ToolSource extends PluginLifecycle, ChecksTasks {
  /** Is called before the model loads. Gives the tools that every episode will have, or nothing if they vary. */
  list?(tasks: readonly Task[]): Promise<readonly SourcedTool[] | undefined>;
  /** Is called as each episode starts. */
  open(ctx: ToolContext): Promise<SourcedTools>;
}

/** The tools of one episode. */
export interface EpisodeTools {
  /** For a request's `tools`, in an order that does not depend on timing. */
  readonly definitions: ToolDefinition[];
  /**
   * Runs a call, and returns the message that answers it. A failure of the call is that message's text.
   * Its content is a list of parts if it shows the model an image, and otherwise a string.
   */
  call(toolCall: ChatCompletionMessageToolCall): Promise<ChatCompletionToolMessageParam>;
}

/** One call that went through `ctx.tools`. */
export interface ToolUse {
  readonly id: string;
  readonly name: string;
  /** As the model wrote them, before the tool's schema. Absent if they were no JSON object, or the tool is unknown. */
  readonly arguments?: Readonly<Record<string, unknown>>;
  /** The text that answered the call, an error's too. Absent if the episode ended first. */
  readonly result?: string;
  /** True if the tool was unknown, its arguments were wrong, or it threw or timed out. */
  readonly failed: boolean;
  /** If a plugin file threw, its name and line, such as `tools.ts:12`. The model is not shown this. */
  readonly thrownAt?: string;
}
