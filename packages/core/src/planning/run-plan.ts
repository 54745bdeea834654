import type { CommandModel } from "../commands/command-model.js";
import type { Hooks } from "../commands/hooks.js";
import type { Resources } from "../commands/resources.js";
import { joinTasks } from "../data/task-list.js";
import { TaskCheck, withPluginLine } from "../episodes/index.js";
import { PLAYING_KINDS } from "../from-traffic/contradictions.js";
import type { TrafficMethod } from "../from-traffic/method.js";
import { planTraffic, playsEvals } from "../from-traffic/plan.js";
import { chooseLoggers } from "../loggers/choose.js";
import type { Algorithm, CheckContext } from "../loss/algorithm.js";
import { needsOf } from "../loss/declared.js";
import type { Need } from "../loss/token-batch.js";
import {
  type EvalConfig,
  type EvalOptions,
  evalOptions,
  parseEvalConfig,
  parseTrainConfig,
  type TrainConfig,
  type TrainOptions,
  trainOptionsFor,
} from "../options/commands.js";
import { creditOptions } from "../options/groups.js";
import { pickOptions } from "../options/parse.js";
import { EPISODE_KINDS } from "../options/plugin-flags.js";
import { companionOptions, loraOptions, modelOptions, optimizerOptions } from "../options/trainer-groups.js";
import { DataOrder } from "../run/data-order.js";
import { parseTrainerOptions, type TrainerOptions } from "../training/options.js";
import { refuseUnmetFlags, refuseUnmetTraining } from "./backend-needs.js";
import { checkOptions } from "./check-options.js";
import { Checking } from "./checking.js";
import { refuseContradictions } from "./contradictions.js";
import { givenFlags } from "./idle-flags.js";
import { buildAlgorithm, warnOfOtherAlgorithms, withAlgorithmDefaults } from "./run-algorithm.js";
import { type ChunkCheck, loadEvalData, loadRunData, type RunData } from "./run-data.js";
import { type Workload, WorkloadCheck } from "./workload.js";

/** All of a run that is known, and has been checked, before any model is loaded. */
export interface RunPlan {
  readonly options: TrainOptions;
  readonly trainerOptions: TrainerOptions;
  readonly algorithm: Algorithm;
  /** The algorithm's, and the reference model if there is a KL penalty. */
  readonly needs: readonly Need[];
  readonly context: CheckContext;
  readonly data: RunData;
  /** If the algorithm learns from rows, it has only the eval sets, and is absent without any. */
  readonly workload?: Workload;
  readonly order: DataOrder;
  /** In a run on recorded traffic, the algorithm again. The workload then has only the evals' tasks. */
  readonly traffic?: TrafficMethod;
}

/** Loads the plugins, builds the algorithm and reads the data. It throws all that is wrong at once. */
export async function planRun(
  model: CommandModel,
  config: TrainConfig,
  resources: Resources,
  hooks: Required<Hooks>,
): Promise<RunPlan> {
  const checking = new Checking(model, resources, hooks);
  const { plan } = await examineRun(checking, config);
  if (!plan) throw checking.problems.toError();
  return plan;
}

/** The same for `evaluate`. */
export async function planEvaluation(
  model: CommandModel,
  config: EvalConfig,
  resources: Resources,
  hooks: Required<Hooks>,
): Promise<{ options: EvalOptions; workload: Workload }> {
  const checking = new Checking(model, resources, hooks);
  const { options } = await checkOptions(checking, evalOptions, config, parseEvalConfig);
  if (!options) throw checking.problems.toError();
  await checking.problems.attempt(() => refuseUnmetFlags(model, options.plugins));
  const episodes = new WorkloadCheck(checking, options);
  const tasks = await loadEvalData(checking, options, (chunk) => episodes.check(chunk));
  const workload = await episodes.finish(tasks, true);
  checking.problems.throwIfAny();
  checking.rowWarnings.flush(tasks.length);
  return { options, workload };
}

/** Checks all of a run that it can. There is a plan only if there is no problem, and the rows were read. */
export async function examineRun(
  checking: Checking,
  given: TrainConfig,
): Promise<{ rows: number; plan?: RunPlan }> {
  const { problems, hooks } = checking;
  const checked = await checkOptions(checking, trainOptionsFor(given), given, parseTrainConfig);
  if (!checked.options) return checked;
  // A default that stands in for a bad value may well clash with the other options.
  const isAsGiven = problems.count === 0;
  const options = withAlgorithmDefaults(checking.model.registry, checked.options);
  const { algorithm: named, needs } = await examineAlgorithm(
    checking,
    checked.options,
    isAsGiven ? given : undefined,
  );

  const isConsistent = problems.count === 0;
  const { fromTraffic } = options;
  const traffic =
    fromTraffic === undefined ? undefined : await planTraffic(checking, options, fromTraffic, named);
  const algorithm: Algorithm | undefined = traffic?.method ?? named;
  const isPlayed =
    algorithm !== undefined && algorithm.learnsFrom !== "rows" && (!traffic || playsEvals(options));
  const rewardOptional = !isPlayed || algorithm.learnsFrom === "episodes";
  const episodes =
    isPlayed || options.evals.length > 0
      ? new WorkloadCheck(checking, { ...options, rewardOptional })
      : undefined;
  const rowCheck = new TaskCheck(`The algorithm "${options.algo}"`, checking);
  const checkChunk: ChunkCheck = async (chunk, use) => {
    if (isPlayed || use === "eval") await episodes?.check(chunk, use === "eval");
    if (algorithm && use === "training") await rowCheck.run(algorithm, chunk);
  };
  const data = await loadRunData(checking, options, checkChunk, traffic?.tasks);
  const own = [...(traffic ? [] : [data.dataset]), ...(data.valRows ? [data.valRows] : [])];
  const played = [...(isPlayed ? own : []), ...data.evalSets.values()];
  const context: CheckContext = {
    tasks: joinTasks(own),
    nSamples: options.nSamples,
    maxNewTokens: options.maxNewTokens,
    settings: pickOptions(creditOptions, options),
    warn: hooks.onWarning,
  };
  checking.rowWarnings.flush(context.tasks.length);

  const order = new DataOrder(data.training.length, options);
  const trainerOptions = {
    ...pickOptions({ ...modelOptions, ...loraOptions, ...companionOptions, ...optimizerOptions }, options),
    profile: options.profile,
    maxSteps: data.training.length > 0 ? order.totalSteps : Number.MAX_SAFE_INTEGER,
  };
  if (algorithm && isAsGiven) {
    if (isConsistent) await problems.attempt(() => parseTrainerOptions(trainerOptions, needs));
    if (context.tasks.length > 0)
      await problems.attempt(() => blamingPlugins(() => algorithm.check?.(context)));
  }
  const isWhole = [data.dataset, ...own, ...played].every(({ length }) => length > 0);
  const workload = await episodes?.finish(joinTasks(played), isWhole);
  const rows = data.dataset.length;
  if (!algorithm || problems.count > 0 || !isWhole) return { rows };
  const plan = { options, trainerOptions, algorithm, needs, context, data, workload, order };
  return { rows, plan: { ...plan, traffic: traffic?.method } };
}

/** Builds the algorithm. With `given`, it also refuses options that do not go together. */
async function examineAlgorithm(
  { model, problems, hooks }: Checking,
  options: TrainOptions,
  given?: TrainConfig,
) {
  const { registry } = model;
  await problems.attempt(() => model.requireWeights("Training"));
  await problems.attempt(() => chooseLoggers(registry, options.logger));
  const built = await problems.attempt(async () => {
    const algorithm = await buildAlgorithm(registry, options);
    const penalty: Need[] = options.klLossCoef > 0 ? ["reference"] : [];
    return { algorithm, needs: [...new Set([...needsOf(algorithm), ...penalty])] };
  });
  if (built && given) {
    const flags = givenFlags(registry, options.plugins).filter(({ plugin }) =>
      EPISODE_KINDS.includes(plugin.kind),
    );
    const pluginKeys = [...new Set(flags.map(({ key }) => key))];
    const agentKeys = pluginKeys.filter((key) =>
      flags.every((flag) => flag.key !== key || PLAYING_KINDS.includes(flag.plugin.kind)),
    );
    await problems.attempt(() => refuseContradictions({ options, given, ...built, pluginKeys, agentKeys }));
    await problems.attempt(() => refuseUnmetTraining(model, options, built.algorithm));
    await problems.attempt(() => refuseUnmetFlags(model, options.plugins));
    warnOfOtherAlgorithms(registry, options, given, hooks.onWarning);
  }
  return built ?? { algorithm: undefined, needs: [] };
}

/** Runs an algorithm's method. An error that comes straight from the user's file is given its line. */
export async function blamingPlugins(work: () => unknown): Promise<void> {
  try {
    await work();
  } catch (error) {
    throw withPluginLine(error);
  }
}
