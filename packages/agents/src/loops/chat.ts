import type { ChatCompletion } from "openai/resources/chat/completions";
import { inject } from "tsyringe";
import { z } from "zod";
import {
  type Agent,
  type AgentContext,
  type AgentTrajectoryTurn,
  agent,
  type Message,
  PluginOptions,
  type Task,
} from "../../../core/src/index.js";
import { Conversation, type TurnParameters } from "./conversation.js";
import { maxTurns } from "./max-turns.js";

const options = z.object({
  maxTurns,
  terminationPolicy: z
    .enum(["last_tool", "max_turns"])
    .default("last_tool")
    .describe("End at the first reply that calls no tool, or only after --max-turns")
    .meta({ flag: "termination-policy", value: "POLICY" }),
  toolChoice: z
    .enum(["auto", "required"])
    .default("auto")
    .describe("With required, a grammar makes the model call a tool before it answers")
    .meta({ flag: "tool-choice", value: "CHOICE", needs: "constraints", when: "required" }),
  parallelToolCalls: z.boolean().optional().describe("Whether one reply may make several calls"),
  continuePrompt: z
    .string()
    .min(1)
    .default("Continue.")
    .describe("What follows a reply with no call, under the max_turns policy"),
});

declare module "../../../core/src/index.js" {
  interface PluginConfig {
    /** The most replies in an episode of a built-in agent. */
    maxTurns?: number;
    /** Whether the built-in agent ends at the first reply that calls no tool, or only after `maxTurns`. */
    terminationPolicy?: "last_tool" | "max_turns";
    /** With `required`, a grammar makes the model call a tool before it answers. */
    toolChoice?: "auto" | "required";
  }
}

const CALL_TAG = "<tool_call>";
const UNREADABLE_CALL =
  "Error: a tool call could not be read. Between its tags, write one JSON object with the tool's " +
  '"name" and its "arguments".';

/** Answers the row's messages, and runs the tools that the model calls. Extend it to change one part. */
@agent("chat", { default: true, options, description: "Answers the row's messages, with the tools in use" })
export class ChatAgent implements Agent {
  /** Give these to a subclass's decorator, and it takes the same flags. */
  static readonly options = options;
  protected readonly settings: z.output<typeof options> & { maxTurns: number };

  constructor(@inject(PluginOptions) given: Partial<z.output<typeof options>> = {}) {
    this.settings = { ...options.parse({}), ...given, maxTurns: given.maxTurns ?? 1 };
  }

  async run(task: Task, ctx: AgentContext): Promise<AgentTrajectoryTurn[]> {
    this.warnOfIdleSettings(task, ctx);
    const conversation = new Conversation(ctx, task.messages);
    const turns: AgentTrajectoryTurn[] = [];
    for (let turn = 1; turn <= this.settings.maxTurns; turn++) {
      const response = await conversation.ask(this.request(turn, task, ctx));
      if (!response) break;
      turns.push({ response });
      // After the last turn too, since a reward may read what the calls did.
      const answers = await this.respond(response.choices[0], ctx);
      if (answers.length === 0) break;
      conversation.add(answers);
    }
    return turns;
  }

  /** The request of a turn, counted from 1, less its messages. */
  protected request(turn: number, task: Task, ctx: AgentContext): TurnParameters {
    const tools = offeredTools(task, ctx);
    if (tools.length === 0) return {};
    return { tools, tool_choice: this.choiceAt(turn), parallel_tool_calls: this.settings.parallelToolCalls };
  }

  /** The messages that follow a reply. With none, the episode ends. */
  protected async respond({ message }: ChatCompletion.Choice, ctx: AgentContext): Promise<Message[]> {
    const { terminationPolicy, continuePrompt } = this.settings;
    const calls = message.tool_calls ?? [];
    const hasTools = ctx.tools.definitions.length > 0;
    // The calls are to tools that the row only describes.
    if (calls.length > 0 && !hasTools) return [];
    const answers: Message[] = await Promise.all(calls.map((call) => ctx.tools.call(call)));
    // It has no id, and hosted models refuse a tool message that answers none.
    if (hasTools && message.content?.includes(CALL_TAG))
      answers.push({ role: "user", content: UNREADABLE_CALL });
    if (answers.length === 0 && terminationPolicy === "max_turns") {
      answers.push({ role: "user", content: continuePrompt });
    }
    return answers;
  }

  /** A model that must always call could never answer, so `required` lets go where the policy can end. */
  private choiceAt(turn: number): "auto" | "required" | "none" {
    const { toolChoice, terminationPolicy, maxTurns } = this.settings;
    if (toolChoice === "auto" || turn === 1) return toolChoice;
    if (terminationPolicy === "last_tool") return "auto";
    return turn < maxTurns ? "required" : "none";
  }

  private warnOfIdleSettings(task: Task, ctx: AgentContext): void {
    if (ctx.tools.definitions.length > 0 && this.settings.maxTurns === 1) {
      ctx.warn("The model is offered tools, but with one turn it never sees a result. Raise --max-turns.");
    }
    if (ctx.tools.definitions.length > 0 && task.toolDefinitions?.length) {
      ctx.warn(
        'The tools in use replace a row\'s "tools" that are definitions, which the model is not shown.',
      );
    }
    if (this.settings.toolChoice === "required" && offeredTools(task, ctx).length === 0) {
      ctx.warn("--tool-choice required has no effect on a task with no tools. Name one with --tool.");
    }
  }
}

function offeredTools(task: Task, { tools }: AgentContext) {
  return tools.definitions.length > 0 ? tools.definitions : (task.toolDefinitions ?? []);
}
