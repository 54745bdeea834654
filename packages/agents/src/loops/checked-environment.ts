import { inspect } from "node:util";
import type { ChatCompletionContentPart } from "openai/resources/chat/completions";
import { z } from "zod";
import {
  type AgentContext,
  type Environment,
  InputError,
  type Message,
  messageOf,
  SetupError,
  type Task,
} from "../../../core/src/index.js";

const ROLES: readonly unknown[] = ["system", "developer", "user", "assistant", "tool"];

const stepSchema = z.object(
  {
    observation: z.unknown().optional(),
    reward: z.number("reward must be a finite number").nullish(),
    done: z.boolean("done must be true or false"),
    info: z.record(z.string(), z.unknown(), "info must be an object").nullish(),
  },
  "it must return { observation, reward, done }",
);
const actionsSchema = z.array(z.string()).min(1).nullish();

/** What one action led to, ready for the conversation. */
export interface CheckedStep {
  readonly messages: readonly Message[];
  readonly reward: number;
  readonly done: boolean;
  readonly info?: Record<string, unknown>;
}

/** A user's environment, whose faults become errors that name it. */
export class CheckedEnvironment {
  constructor(
    private readonly name: string,
    private readonly plugin: Environment,
  ) {}

  /** The episode's first messages: the row's, and then the first observation, if there is one. */
  async reset(task: Task, ctx: AgentContext): Promise<Message[]> {
    const observation = await this.call("reset", () => this.plugin.reset(task, ctx));
    const opening = [...task.messages, ...this.messagesOf(observation, "reset")];
    if (opening.length === 0)
      throw this.fault("gave no observation from reset(), and the row has no messages");
    return opening;
  }

  async step(action: string): Promise<CheckedStep> {
    const returned = await this.call("step", () => this.plugin.step(action));
    const result = stepSchema.safeParse(returned);
    if (!result.success) {
      throw this.fault(`returned ${shown(returned)} from step(): ${result.error.issues[0].message}`);
    }
    const { observation, reward, done, info } = result.data;
    const messages = done ? [] : this.messagesOf(observation, "step");
    if (!done && messages.length === 0)
      throw this.fault("gave no observation from a step() that is not done");
    // Copied, since an environment may go on changing the one object that it returns every time.
    return { messages, reward: reward ?? 0, done, info: info ? { ...info } : undefined };
  }

  get maxTurns(): number | undefined {
    const { maxTurns } = this.plugin;
    if (maxTurns === undefined || (Number.isInteger(maxTurns) && maxTurns >= 1)) return maxTurns;
    throw this.fault(`has maxTurns ${shown(maxTurns)}: it must be a whole number, 1 or more`);
  }

  /** What the next reply is held to. */
  get allowed(): Pick<Environment, "actions" | "actionSchema"> {
    const { actions, actionSchema } = this.plugin;
    if (!actionsSchema.safeParse(actions).success) {
      throw this.fault(`has the actions ${shown(actions)}: they must be a list of one or more strings`);
    }
    if (actions && actionSchema) throw this.fault("has both actions and an actionSchema: keep one");
    if (actionSchema && "safeParse" in actionSchema) {
      throw this.fault("has a zod schema as its actionSchema: convert it with z.toJSONSchema()");
    }
    return { actions: actions ? [...new Set(actions)] : undefined, actionSchema };
  }

  private messagesOf(observation: unknown, method: string): readonly Message[] {
    if (observation === undefined || observation === null) return [];
    if (typeof observation === "string") return [{ role: "user", content: observation }];
    if (isMessageList(observation)) return structuredClone(observation);
    if (isPartsWithImage(observation)) return [{ role: "user", content: structuredClone(observation) }];
    try {
      const content = JSON.stringify(observation);
      if (content !== undefined) return [{ role: "user", content }];
    } catch {
      // A circle or a bigint, which the error below shows.
    }
    throw this.fault(
      `gave the observation ${shown(observation)} from ${method}(), which is not text or JSON`,
    );
  }

  private async call<T>(method: string, run: () => T): Promise<Awaited<T>> {
    try {
      return await run();
    } catch (cause) {
      if (cause instanceof SetupError) throw cause;
      const Fault = cause instanceof InputError ? InputError : Error;
      const fault = new Fault(`the environment "${this.name}" threw in ${method}(): ${messageOf(cause)}`);
      // The user's own line is looked for in the stack.
      throw Object.assign(fault, { cause }, cause instanceof Error && { stack: cause.stack });
    }
  }

  private fault(problem: string): InputError {
    return new InputError(`the environment "${this.name}" ${problem}.`);
  }
}

function isMessageList(value: unknown): value is Message[] {
  const isMessage = (item: unknown) =>
    typeof item === "object" &&
    item !== null &&
    "content" in item &&
    "role" in item &&
    ROLES.includes(item.role);
  return Array.isArray(value) && value.length > 0 && value.every(isMessage);
}

function isPartsWithImage(value: unknown): value is ChatCompletionContentPart[] {
  const isImage = (part: ChatCompletionContentPart | null) => part?.type === "image_url";
  return (
    Array.isArray(value) &&
    value.some(isImage) &&
    value.every((part) => isImage(part) || part?.type === "text")
  );
}

function shown(value: unknown): string {
  return inspect(value, { depth: 1, breakLength: Infinity, maxArrayLength: 8, maxStringLength: 40 });
}
