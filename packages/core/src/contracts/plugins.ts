import type { ChatCompletion } from "openai/resources/chat/completions";
import type { Message, ToolDefinition } from "./chat.js";
import type { Sandbox } from "./sandbox.js";
import type { EpisodeTools, ToolUse } from "./tools.js";

/** One problem to attempt: a row of the data. */
export interface Task<Metadata = Record<string, unknown>> {
  /** The row's `id`, or else its position in the data, counted from 0. */
  id: string;
  /** Empty for a row whose agent builds its own prompt. */
  messages: Message[];
  /** The row's `metadata`, and every field with no meaning of its own. */
  metadata: Metadata;
  /** The rewards that score this task, in place of the run's. */
  rewards?: string[];
  /** The names of the tools that this task allows. */
  tools?: string[];
  /** The row's `tools`, where they are OpenAI's definitions and not names. */
  toolDefinitions?: ToolDefinition[];
  docker?: string;
  dockerEnv?: Record<string, string>;
}

/** Which model is to answer a request, and as whom. */
export interface ModelChoice {
  /** The turn's role. Its own adapter answers if it has one, and else the shared policy. */
  readonly role?: string;
  /** The starting weights answer, and the turn is never trained. */
  readonly frozen?: boolean;
}

/** What an agent is given for one episode. */
export interface AgentContext {
  /** The episode's own OpenAI-compatible endpoint. */
  readonly baseURL: string;
  readonly apiKey: string;
  readonly model: string;
  /** Aborts when the episode times out or the run stops. */
  readonly signal: AbortSignal;
  /** The training step, from 1. It is 0 in evaluation. */
  readonly step: number;
  /** Which of the task's episodes this is, from 0. */
  readonly sample: number;
  readonly mode: "train" | "eval";
  /** Shared with the episode's tools and rewards. It opens when it is first used. */
  readonly sandbox: Sandbox;
  readonly tools: EpisodeTools;
  /** Tells the user, once in a run for each text. */
  warn(text: string): void;
  /** Stops the episode's clock until `wait` settles: for a queue, which is not the model's doing. */
  untimed<T>(wait: Promise<T>): Promise<T>;
  /** Uniform in [0, 1). Seeded by the task and, in training, the step, so a group faces the same luck. */
  random(): number;
  /** The name to send as a request's `model`, to speak as a role or to reach the starting weights. */
  modelFor(choice?: ModelChoice): string;
  /** Every call made so far. */
  turns(): EpisodeTurn[];
}

/** One call to the model, as an agent reports it. */
export interface AgentTrajectoryTurn {
  /** What the client returned, or anything with its `id`. */
  response: { readonly id: string };
  /** For the agent's own use: training and rewards read the proxy's record of the request. */
  messages?: readonly Message[];
  /** Added to the total of the turn's role, unless the turn is frozen. */
  reward?: number;
  /** Whose rewards the turn shares. The default is the role in the request's model name. */
  role?: string;
  /** False leaves the turn out of the loss. */
  train?: boolean;
  /** Merged into the episode's `info`; later turns win. */
  info?: Record<string, unknown>;
}

/** A turn whose request and response were rebuilt from the proxy's record. */
export interface EpisodeTurn extends AgentTrajectoryTurn {
  response: ChatCompletion & Required<Pick<ChatCompletion, "usage">>;
  messages: Message[];
  /** True if the starting weights took the turn. */
  frozen?: boolean;
}

/** One finished attempt at a task, as a reward sees it. */
export interface Episode<Metadata = Record<string, unknown>> {
  readonly task: Task<Metadata>;
  readonly turns: readonly EpisodeTurn[];
  /** The last request, and its reply. */
  readonly messages: readonly Message[];
  /** The last reply's content, or "". */
  readonly text: string;
  /** The turns' `info`, merged. */
  readonly info: Record<string, unknown>;
  /** True if the conversation ran out of context. */
  readonly truncated: boolean;
  /** As the agent and its tools left it. It is closed once the episode has been scored. */
  readonly sandbox: Sandbox;
  /** The definitions in the last request. */
  readonly tools: readonly ToolDefinition[];
  /** The calls that went through `ctx.tools`, in the order in which the model wrote them. */
  readonly toolUses: readonly ToolUse[];
}

/** What any plugin may have. Both calls are awaited. */
export interface PluginLifecycle {
  init?(): unknown;
  dispose?(): unknown;
}

/** What a plugin's `checkTasks` is given beside the tasks. */
export interface CheckTasksContext {
  /** True if no run will follow, as in `run --check` or after another fault. Connect to nothing then. */
  readonly offline: boolean;
  /** Tells the user, once for each text. With a task, it adds the first such row and how many there are. */
  warn(text: string, task?: Task<unknown>): void;
}

/** What an agent, a tool, a tool source, a reward or an algorithm may have. */
export interface ChecksTasks<Metadata = unknown> {
  /**
   * Is called before the model loads, with the tasks that the plugin will meet, a chunk at a time. It throws
   * to refuse one. It is then called with no tasks, and with parts of the chunk, to find each row at fault.
   */
  checkTasks?(tasks: readonly Task<Metadata>[], ctx: CheckTasksContext): unknown;
}

/** An agent's turns. Nothing stands for `ctx.turns()`. */
// biome-ignore lint/suspicious/noConfusingVoidType: a `run` with no return statement has the type void
export type AgentResult = readonly AgentTrajectoryTurn[] | undefined | void;

/** What an `@agent` class implements. One is built for each episode. */
export interface Agent<Metadata = unknown> extends PluginLifecycle, ChecksTasks<Metadata> {
  run(task: Task<Metadata>, ctx: AgentContext): AgentResult | Promise<AgentResult>;
}

/** A number, a number per role, or null for "does not apply". */
export type Score = number | Readonly<Record<string, number>> | null;

/** What a reward is given for one call. */
export interface RewardContext extends Pick<AgentContext, "warn" | "untimed"> {
  /** Aborts when the call times out or the run stops. Nobody waits for its score after that. */
  readonly signal: AbortSignal;
}

/** What a `@reward` class implements: one of the two methods. With both, `scoreGroup` is used. */
export interface Reward<Metadata = unknown> extends PluginLifecycle, ChecksTasks<Metadata> {
  /** The time limit of one call, in place of the run's. It may be `Infinity`. */
  readonly timeoutSeconds?: number;
  score?(episode: Episode<Metadata>, ctx: RewardContext): Score | Promise<Score>;
  /** Called once per task, with the episodes that have neither failed nor missed a precondition. */
  scoreGroup?(
    episodes: Episode<Metadata>[],
    ctx: RewardContext,
  ): readonly Score[] | Promise<readonly Score[]>;
}

/** What a `@datasetLoader` class implements. */
export interface DatasetLoader extends PluginLifecycle {
  /** Turns a row as stored into one that Espalier reads, or null to skip it. `index` counts from 0. */
  load(row: object, index: number): object | null | Promise<object | null>;
}
