import { once } from "node:events";
import { statSync } from "node:fs";
import { planLearning } from "../learning/plan.js";
import type { Learning } from "../learning/start.js";
import {
  parseServeConfig,
  pluginPathOptions,
  type ServeConfig,
  type ServeOptions,
} from "../options/commands.js";
import { OptionError, parseKnownOptions, pickOptions } from "../options/parse.js";
import { loadLimitOptions, serverOptions } from "../options/server-groups.js";
import { modelOptions } from "../options/trainer-groups.js";
import { requireLocalWeights } from "../planning/backend-needs.js";
import { samplingOf } from "../planning/workload.js";
import { httpSettings } from "../proxy/listen.js";
import { AccessLog } from "../serving/access-log.js";
import { openAdapters } from "../serving/adapters.js";
import { checkAddress, chooseKey } from "../serving/address.js";
import type { ServedModels } from "../serving/contracts.js";
import { joinModels, serveAdapter, servePolicy } from "../serving/served-models.js";
import type { ApiServer } from "../serving/server.js";
import { openRecorder } from "../traffic/index.js";
import { joinLaunchedRanks } from "../training/launch.js";
import { CommandModel } from "./command-model.js";
import { completeHooks, type Hooks } from "./hooks.js";
import { Resources } from "./resources.js";

/** A server that is ready for requests. */
export interface ModelServer {
  /** `http://host:port` */
  readonly url: string;
  /** What the `openai` client takes. */
  readonly baseURL: string;
  /** The default model's name. */
  readonly model: string;
  /** Every name that `/v1/models` lists. */
  readonly models: readonly string[];
  /**
   * Resolves once the server has closed, through `drain`, `close` or the signal, which drains. It rejects if
   * the server closed because one of the model's ranks was lost.
   */
  readonly closed: Promise<void>;
  /** Gives running responses `drainTimeoutSeconds` to finish, takes no new ones, and then closes. */
  drain(): Promise<void>;
  /** Ends running requests and frees the model. It may be called twice, or to cut a drain short. */
  close(): Promise<void>;
}

/** Serves a model through an OpenAI-compatible API, as `espalier serve` does. Resolves when ready. */
export async function serve(config: ServeConfig, given: Hooks = {}): Promise<ModelServer> {
  await joinLaunchedRanks(config);
  const hooks = completeHooks(given);
  const resources = new Resources(hooks);
  try {
    const { server, models, drainSeconds, lost } = await start(config, resources, hooks);
    hooks.signal.throwIfAborted();
    const { url, baseURL } = server;
    return {
      url,
      baseURL,
      model: models[0],
      models,
      ...stopper(server, drainSeconds, resources, hooks.signal, lost),
    };
  } catch (error) {
    await resources.close();
    throw error;
  }
}

async function start(config: ServeConfig, resources: Resources, hooks: Required<Hooks>) {
  const { signal, onWarning } = hooks;
  const model = new CommandModel(resources, hooks);
  const options = await model.loadPlugins(parseKnownOptions(pluginPathOptions, config), (registry) =>
    parseServeConfig(config, registry),
  );
  model.requireWeights("Serving");
  requireLocalWeights(model, "Serving");
  const apiKey = chooseKey(options);
  checkBudget(options);
  checkImageFolders(options);
  await checkAddress(options);
  const adapters = await openAdapters({ options, registry: model.registry, signal, onWarning });
  const accessLog = options.accessLog ? await AccessLog.open(options.accessLog, onWarning) : undefined;
  if (accessLog) resources.defer(() => accessLog.close());
  const plan = await planLearning({ model, options, given: config, resources, hooks });
  const recorder = await openRecorder(options, hooks);
  if (recorder) resources.defer(() => recorder.close());

  const trainer = await model.load(
    { ...pickOptions(modelOptions, options), ...plan?.trainerOptions },
    { trainable: false, interactive: true, ...plan?.setup },
  );
  const tokenizer = trainer.getTokenizer();
  tokenizer.requireText();
  recorder?.useTokenizer(tokenizer);
  const adapted: ServedModels[] = [];
  for (const [name, source] of adapters) adapted.push(await serveAdapter(name, source, trainer, signal));
  const name = options.servedModelName ?? options.modelPath;
  let server: ApiServer | undefined;
  const activeRequests = () => server?.activeRequests ?? 0;
  let learning: Learning | undefined;
  if (plan && recorder) {
    // It brings in the proxy and the grammars, which would slow the start of every command.
    const { startLearning } = await import("../learning/start.js");
    learning = await startLearning(plan, { trainer, name, recorder, activeRequests });
  }
  if (learning) resources.defer(() => learning.extension.close());
  // While it learns, the Trainer's own model is the candidate, which has passed no gate.
  const models = joinModels([learning?.models ?? (await servePolicy(name, trainer, signal)), ...adapted]);

  const module = await import("../serving/server.js");
  server = await module.ApiServer.start({
    ...options,
    ...{ apiKey, accessLog, models, tokenizer, onWarning },
    engine: trainer.model,
    extensions: [recorder, learning?.extension].filter((extension) => extension !== undefined),
    sampling: samplingOf(options),
    limits: { maxPromptTokens: options.maxPromptTokens },
  });
  resources.defer(server.stop.bind(server, 0));
  return {
    server,
    models: models.names(),
    drainSeconds: options.drainTimeoutSeconds,
    lost: trainer.model.lost,
  };
}

/** A body that is allowed and never fits would be told to try again for ever. */
function checkBudget(options: ServeOptions): void {
  const { maxBodyBytes } = httpSettings(options);
  if ((options.maxBufferedBytes ?? maxBodyBytes) >= maxBodyBytes) return;
  throw new OptionError(
    loadLimitOptions,
    (name) => `${name("maxBufferedBytes")} must hold one body of ${name("maxBodyBytes")}, ${maxBodyBytes}.`,
  );
}

function checkImageFolders({ allowedImageFolders }: ServeOptions): void {
  const absent = allowedImageFolders.find(
    (path) => !statSync(path, { throwIfNoEntry: false })?.isDirectory(),
  );
  if (absent === undefined) return;
  throw new OptionError(
    serverOptions,
    (name) => `${name("allowedImageFolders")}: ${absent} is not a folder.`,
  );
}

function stopper(
  server: ApiServer,
  drainSeconds: number,
  resources: Resources,
  signal: AbortSignal,
  lost?: AbortSignal,
) {
  const stopped = new AbortController();
  const closed = once(stopped.signal, "abort").then(() => resources.close());
  const ended = closed.then(() => lost?.throwIfAborted());
  // A caller need not wait for it.
  ended.catch(() => undefined);
  const stop = async (seconds: number) => {
    signal.removeEventListener("abort", drain);
    // Should this fail, closing the resources reports it.
    await Promise.allSettled([server.stop(seconds)]);
    stopped.abort();
    await closed;
  };
  const drain = () => stop(drainSeconds);
  signal.addEventListener("abort", drain);
  lost?.addEventListener("abort", () => stop(0));
  return { closed: ended, drain, close: () => stop(0) };
}
