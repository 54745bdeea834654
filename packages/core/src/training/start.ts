import { withAnySignal } from "../concurrency/signals.js";
import { connectionTo } from "../credentials/in-use.js";
import { Profiler } from "../profile/profiler.js";
import { type Timer, untimed } from "../profile/timer.js";
import type { Registry } from "../registry/index.js";
import { chooseBackend, isHosted } from "./choose-backend.js";
import { HostedPolicy, onlyForEpisodes } from "./hosted-policy.js";
import { joinLaunchedRanks } from "./launch.js";
import { ModelSet } from "./model-set.js";
import {
  type CheckedTrainerOptions,
  checkMinLr,
  optionError,
  type ResolvedTrainerOptions,
  withLearningRate,
} from "./options.js";
import { planPolicy } from "./policy-plan.js";
import { Sampler } from "./sampler.js";
import type { TrainerSetup } from "./setup.js";

/** What a Trainer has once `init` is done. */
export interface Started<Models = ModelSet> {
  readonly options: ResolvedTrainerOptions;
  readonly models: Models;
  readonly sampler: Sampler;
  readonly profiler?: Profiler;
  readonly time: Timer;
}

/** Loads a Trainer's models. Weights come last, so that cheaper mistakes are reported before a download. */
export async function start(
  given: CheckedTrainerOptions,
  givenKeys: readonly string[],
  setup: TrainerSetup & { readonly registry: Registry; readonly onWarning: (text: string) => void },
  closing: AbortSignal,
): Promise<Started<ModelSet | HostedPolicy>> {
  const { trainable = true, needs = [] } = setup;
  await joinLaunchedRanks(given);
  return withAnySignal([setup.signal, closing], async (signal) => {
    const { name, backend: chosen } = await chooseBackend(setup.registry, given.backend, setup.onWarning);
    const isRemote = isHosted(chosen) || chosen.capabilities.remote;
    const connection = isRemote
      ? await connectionTo(name, chosen.server, given.baseUrl, setup.onWarning)
      : {};
    if (isHosted(chosen)) {
      if (needs.length > 0) throw onlyForEpisodes(`A ${needs[0]} model`, name);
      const models = await HostedPolicy.connect({ name, backend: chosen }, given, givenKeys, connection);
      const parts = { options: withLearningRate(given, false), models, time: untimed };
      return { ...parts, sampler: new Sampler({ ...setup, ...parts, signal: closing }) };
    }
    if (given.baseUrl !== undefined && !chosen.capabilities.remote) {
      throw optionError(
        (option) =>
          `${option("baseUrl")} has no effect with the backend "${name}", which runs on this machine. ` +
          `Name one that runs elsewhere with ${option("backend")}.`,
      );
    }
    const backend = { name, backend: chosen };
    // The caller's signal is for `init` alone, and some models are opened later.
    const opening = { ...setup, options: given, backend, trainable, signal: closing };
    const plan = await planPolicy({ ...opening, signal });
    const options = withLearningRate(given, plan.lora !== undefined);
    checkMinLr(options);
    const models = new ModelSet(plan, opening, setup.tuning, connection);
    try {
      await models.load(needs, signal);
    } catch (error) {
      await Promise.allSettled([models.close()]);
      throw error;
    }
    const profiler = options.profile ? new Profiler() : undefined;
    const time = profiler?.time ?? untimed;
    return { options, models, profiler, time, sampler: new Sampler({ ...opening, options, models, time }) };
  });
}
