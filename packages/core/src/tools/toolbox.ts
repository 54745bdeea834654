import { setMaxListeners } from "node:events";
import { basename } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import type {
  ChatCompletionMessageToolCall,
  ChatCompletionToolMessageParam,
} from "openai/resources/chat/completions";
import type { EpisodeTools, SourcedTools, Tool, ToolContext } from "../contracts/tools.js";
import { copyData } from "../episodes/copy.js";
import { Countdown, Watchdog } from "../episodes/watchdog.js";
import { InputError, messageOf, SetupError } from "../errors.js";
import type { ImageProcessor } from "../images/processor.js";
import { type RandomKey, randomKey, randomStream } from "../random.js";
import { formatLocation, pluginLocationOf } from "../registry/location.js";
import type { Registry } from "../registry/registry.js";
import { secretScrubber } from "../run/secrets.js";
import type { EpisodeSandbox } from "../sandbox/episode-sandbox.js";
import { checkArguments, readArguments } from "./arguments.js";
import { NO_PARAMETERS } from "./definition.js";
import type { OfferedTool, ToolOffer } from "./offer.js";
import { resultContent } from "./result-content.js";
import { capped, failureText } from "./result-text.js";
import type { MadeCall } from "./uses.js";

/** What the tools of all episodes share. */
export interface ToolSupply {
  readonly registry: Registry;
  readonly offer: ToolOffer;
  readonly timeoutSeconds: number;
  readonly maxResponseBytes: number;
  /** Set if the model takes images. */
  readonly imageProcessor?: ImageProcessor;
  /** Takes secrets out of an error, which the model will read and the run will log. */
  scrub(text: string): string;
}

/** One episode's tools: it opens their sources, answers calls, and disposes of what it built. */
export class Toolbox {
  /** In the order in which they began. */
  readonly calls: MadeCall[] = [];
  /** The first failure that was not the model's fault. */
  failure?: SetupError;
  private offered: readonly OfferedTool[] = [];
  private readonly sources: Promise<SourcedTools>[] = [];
  private readonly built = new Map<string, Promise<Tool>>();
  private readonly watchdog = new Watchdog();
  private closed?: Promise<void>;

  constructor(
    private readonly supply: ToolSupply,
    private readonly context: ToolContext,
    private readonly sandbox: EpisodeSandbox,
    private readonly luckKey: RandomKey,
  ) {}

  /** Opens the sources. `during` is given each call, and its result stands for the call's. */
  async open(during: <T>(call: Promise<T>) => Promise<T>): Promise<EpisodeTools> {
    const { offer, registry } = this.supply;
    const { task } = this.context;
    for (const name of offer.sourcesFor(task)) {
      this.sources.push(registry.resolve("toolSource", name).then((source) => source.open(this.context)));
    }
    try {
      this.offered = offer.resolve(
        task,
        (await Promise.all(this.sources)).flatMap(({ tools }) => tools),
      );
    } catch (cause) {
      throw this.fail(cause);
    }
    return {
      definitions: this.offered.map(({ definition }) => copyData(definition)),
      call: (toolCall) => {
        const answer = during(this.answer(toolCall));
        // An agent that awaits its calls one by one never sees the later ones fail.
        answer.catch(() => undefined);
        return answer;
      },
    };
  }

  /** Aborts the calls under way, and refuses new ones. */
  end(reason: unknown): void {
    this.watchdog.abort(reason);
  }

  /** Disposes of the tools and closes the sources, and then throws the first error. It may be called twice. */
  close(): Promise<void> {
    const ignored = () => undefined;
    this.closed ??= Promise.allSettled([
      ...[...this.built.values()].map((tool) => tool.then((it) => this.supply.registry.release(it), ignored)),
      ...this.sources.map((source) => source.then((it) => it.close?.(), ignored)),
    ]).then((results) => {
      for (const result of results) if (result.status === "rejected") throw result.reason;
    });
    return this.closed;
  }

  private async answer(toolCall: ChatCompletionMessageToolCall): ReturnType<EpisodeTools["call"]> {
    const call = readCall(toolCall);
    this.throwIfEnded();
    this.calls.push(call);
    const { maxResponseBytes, imageProcessor } = this.supply;
    let content: Awaited<ReturnType<typeof resultContent>>;
    try {
      content = await resultContent(await this.run(call), maxResponseBytes, imageProcessor);
      call.failed = false;
    } catch (error) {
      if (error instanceof SetupError && !this.watchdog.aborted) this.fail(error);
      this.throwIfEnded();
      const place = pluginLocationOf(error);
      if (place) call.thrownAt = formatLocation({ ...place, file: basename(place.file) });
      // By name and look only: the model may need to read the other values.
      const scrubRow = secretScrubber(this.context.task.dockerEnv ?? {});
      const text = scrubRow(this.supply.scrub(failureText(error))).replace(/^Error: /, "");
      content = capped(`Error: ${text}`, maxResponseBytes);
    }
    call.result =
      typeof content === "string"
        ? content
        : content.map((part) => (part.type === "text" ? part.text : "")).join("");
    // The client's types allow a tool's message only text, though it sends any part.
    return { role: "tool", tool_call_id: call.id, content } as ChatCompletionToolMessageParam;
  }

  private async run(made: MadeCall): Promise<unknown> {
    const { name, input } = made;
    const offered = this.offered.find((tool) => tool.name === name);
    if (!offered) {
      const names = this.offered.map((tool) => tool.name).join(", ");
      const others = names ? `The tools are: ${names}.` : "Answer without tools.";
      throw new Error(`unknown tool ${JSON.stringify(name)}. ${others}`);
    }
    const given = readArguments(name, input);
    // A copy, since the tool may change what it is given.
    made.arguments = copyData(given);
    const { registry, timeoutSeconds } = this.supply;
    const { sourced } = offered;

    const countdown = new Countdown(timeoutSeconds, `the tool "${name}"`);
    const controller = new AbortController();
    const { signal } = controller;
    setMaxListeners(0, signal);
    const untimed = <T>(wait: Promise<T>) => this.context.untimed(countdown.during(wait));
    const place = this.calls.filter((call) => call.name === name).length;
    const context = {
      ...this.context,
      seesImages: this.supply.imageProcessor !== undefined,
      // Calls that overlap would share out one stream by their timing.
      random: randomStream(randomKey(this.luckKey, name, place)),
      signal,
      untimed,
      sandbox: this.sandbox.handleFor({ signal, untimed }),
    };
    const call = async () => {
      if (sourced) return sourced.call(given, context);
      const args = await checkArguments(
        name,
        registry.traits("tool", name).parameters ?? NO_PARAMETERS,
        given,
      );
      signal.throwIfAborted();
      // Starting up is not the call's doing. The episode's own limit covers it.
      const tool = await countdown.during(this.instance(name));
      signal.throwIfAborted();
      return tool.call(args, context);
    };
    let pending: Promise<unknown> | undefined;
    try {
      return await this.watchdog.guard(countdown, () => (pending = call()), controller);
    } catch (error) {
      // A tool that ran out of time because its server is down says so as it is aborted.
      const late = signal.aborted && (await Promise.race([pending?.catch((it) => it), nextTurn()]));
      throw late instanceof SetupError ? late : error;
    }
  }

  private instance(name: string): Promise<Tool> {
    const tool =
      this.built.get(name) ??
      this.supply.registry.create("tool", name).catch((cause) => Promise.reject(this.fail(cause)));
    this.built.set(name, tool);
    return tool;
  }

  private fail(cause: unknown): SetupError {
    this.failure ??= cause instanceof SetupError ? cause : new SetupError(messageOf(cause), { cause });
    return this.failure;
  }

  private throwIfEnded(): void {
    this.watchdog.throwIfAborted();
    const failure = this.failure ?? this.sandbox.failure;
    if (failure) throw failure;
  }
}

/** A call counts as failed until it has been answered. */
function readCall(toolCall: ChatCompletionMessageToolCall): MadeCall {
  const { name, arguments: input } = (toolCall?.type === "custom" ? undefined : toolCall?.function) ?? {};
  if (typeof name === "string") return { id: toolCall.id, name, input, failed: true };
  throw new InputError(
    "ctx.tools.call takes one of a reply's tool_calls: { id, function: { name, arguments } }.",
  );
}
