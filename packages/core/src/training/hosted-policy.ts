import { setMaxListeners } from "node:events";
import type { ConnectOptions, HostedBackend, HostedModel, HostedRequest } from "../contracts/backend.js";
import { InputError } from "../errors.js";
import type { ImageLimits } from "../images/file.js";
import type { OptionError } from "../options/parse.js";
import type { HostedTarget } from "../proxy/hosted/answerer.js";
import type { HostedError } from "../proxy/hosted/error.js";
import { type CheckedTrainerOptions, optionError, type TrainerOptions } from "./options.js";

/** The only options of a Trainer that mean anything without weights or a tokenizer. */
const APPLICABLE: readonly string[] = [
  "modelPath",
  "backend",
  "baseUrl",
  "seed",
  "disableThinking",
  "maxImageBytes",
  "maxImagePixels",
  "reasoningMode",
] satisfies (keyof TrainerOptions)[];

/** A policy that a backend answers for, at the level of chat requests. */
export class HostedPolicy implements HostedTarget {
  readonly updateCount = 0;
  readonly modelName: string;
  readonly reasoning: Partial<HostedRequest>;
  readonly imageLimits: ImageLimits;
  private access = new AbortController();

  private constructor(
    readonly backendName: string,
    readonly model: HostedModel,
    { modelPath, reasoningMode, disableThinking, maxImageBytes, maxImagePixels }: CheckedTrainerOptions,
  ) {
    this.modelName = modelPath;
    this.imageLimits = { maxImageBytes, maxImagePixels };
    this.reasoning = {
      ...(reasoningMode && { reasoning_effort: reasoningMode === "disabled" ? "none" : reasoningMode }),
      ...(disableThinking && { chat_template_kwargs: { enable_thinking: false } }),
    };
  }

  /** `given` has the keys of the options that the user gave. Those that cannot apply are refused. */
  static async connect(
    { name, backend }: { readonly name: string; readonly backend: HostedBackend },
    options: CheckedTrainerOptions,
    given: readonly string[],
    connection: ConnectOptions,
  ): Promise<HostedPolicy> {
    const idle = given.find((key) => !APPLICABLE.includes(key));
    if (idle) throw notForHosted(idle, name);
    const model = await backend.connect(options.modelPath, connection);
    return new HostedPolicy(name, model, options);
  }

  /** Aborts the episodes under way, once it is known that no request can succeed. */
  get signal(): AbortSignal {
    setMaxListeners(0, this.access.signal);
    return this.access.signal;
  }

  onNoAccess(error: HostedError): void {
    this.access.abort(new InputError(error.message, { cause: error }));
    this.access = new AbortController();
  }

  async close(): Promise<void> {
    await this.model.close?.();
  }
}

/** The error for an option that needs the model's weights or tokenizer. */
export function notForHosted(key: string, backendName: string): OptionError {
  return optionError(
    (name) =>
      `${name(key as keyof TrainerOptions)} cannot apply to the backend "${backendName}", whose model runs ` +
      "elsewhere and has no weights or tokenizer here. Leave it out.",
  );
}

/** The error for anything but running episodes. `use` names it, as in `train()`. */
export function onlyForEpisodes(use: string, backendName: string): InputError {
  return new InputError(
    `${use} needs the model's weights and tokens, and the backend "${backendName}" only gets replies from a ` +
      "hosted model. It is for eval and runEpisodes(). Use another backend.",
  );
}
