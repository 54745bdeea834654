import { inject } from "tsyringe";
import { z } from "zod";
import {
  type Agent,
  type AgentContext,
  type AgentTrajectoryTurn,
  agent,
  type Environment,
  InputError,
  PluginOptions,
  Registry,
  type Task,
} from "../../../core/src/index.js";
import { CheckedEnvironment } from "./checked-environment.js";
import { Conversation, type TurnParameters } from "./conversation.js";
import { maxTurns } from "./max-turns.js";

const DEFAULT_MAX_TURNS = 20;

const options = z.object({
  name: z
    .string()
    .min(1)
    .optional()
    .describe("Play this @environment")
    .meta({ flag: "env", value: "NAME", selects: true }),
  maxTurns,
});

declare module "../../../core/src/index.js" {
  interface PluginConfig {
    /** The `@environment` to play. */
    env?: string;
  }
}

/** Plays an `@environment`, and credits each step's reward to the turn that chose the action. */
@agent("environment", { options, description: "Plays the @environment that --env names" })
export class EnvironmentAgent implements Agent {
  private plugin?: Environment;

  constructor(
    @inject(PluginOptions) private readonly settings: z.output<typeof options>,
    @inject(Registry) private readonly registry: Registry,
  ) {}

  checkTasks(): void {
    this.registry.check("environment", this.environmentName());
  }

  async run(task: Task, ctx: AgentContext): Promise<AgentTrajectoryTurn[]> {
    const name = this.environmentName();
    if (ctx.tools.definitions.length > 0) {
      ctx.warn("With --env, the model is offered no tools. Only the environment can call those in use.");
    }
    this.plugin = await this.registry.create("environment", name);
    // It took too long to start, and this agent has been disposed of already.
    if (ctx.signal.aborted) await this.dispose();
    ctx.signal.throwIfAborted();
    const environment = new CheckedEnvironment(name, this.plugin);
    const conversation = new Conversation(ctx, await environment.reset(task, ctx));
    const limit = this.settings.maxTurns ?? environment.maxTurns ?? DEFAULT_MAX_TURNS;

    const turns: AgentTrajectoryTurn[] = [];
    while (turns.length < limit) {
      const { actions, actionSchema } = environment.allowed;
      const schema = actions ? schemaOfActions(actions) : actionSchema;
      const response = await conversation.ask(schema ? formatOf(schema, actions !== undefined) : {});
      if (!response) break;
      const { message, finish_reason } = response.choices[0];
      if (schema && finish_reason === "length") {
        // The environment was promised an allowed action, and half of one is none.
        ctx.warn(
          "An action was cut off, which ends its episode. Raise --max-new-tokens or --max-context-len.",
        );
        turns.push({ response, reward: 0 });
        break;
      }
      const text = message.content ?? "";
      const { messages, reward, done, info } = await environment.step(
        actions ? actionIn(text, actions) : text,
      );
      turns.push({ response, reward, info });
      if (done) break;
      conversation.add(messages);
    }
    return turns;
  }

  /** Comes after scoring, so a reward can still reach whatever the environment set up. */
  async dispose(): Promise<void> {
    if (this.plugin) await this.registry.release(this.plugin);
  }

  private environmentName(): string {
    const name = this.settings.name ?? this.registry.choose("environment");
    if (name !== undefined) return name;
    throw new InputError(
      "There is no environment. Give a file with one, and name it: --plugin FILE --env NAME.",
    );
  }
}

/** An object, because hosted models take no other schema at the top. */
function schemaOfActions(actions: readonly string[]): Record<string, unknown> {
  const properties = { action: { type: "string", enum: actions } };
  return { type: "object", properties, required: ["action"], additionalProperties: false };
}

function formatOf(schema: Record<string, unknown>, strict: boolean): TurnParameters {
  return { response_format: { type: "json_schema", json_schema: { name: "action", schema, strict } } };
}

/** The proxy's grammar leaves no other reply, but a hosted server may ignore the format. */
function actionIn(reply: string, actions: readonly string[]): string {
  try {
    return z.object({ action: z.enum(actions) }).parse(JSON.parse(reply)).action;
  } catch {
    throw new Error(`the reply ${JSON.stringify(reply.slice(0, 80))} is not one of the allowed actions.`);
  }
}
