import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { messageOf } from "../errors.js";
import { EpisodeFile } from "../evals/episode-file.js";
import { NewFile } from "../evals/new-file.js";
import { playEval } from "../evals/play.js";
import { SftFile } from "../evals/sft-file.js";
import type { EvalResult } from "../evals/summary.js";
import { type EvalConfig, evalOptions, frozenModelOptions } from "../options/commands.js";
import type { evalOutputOptions } from "../options/eval-groups.js";
import { requestLimitOptions } from "../options/groups.js";
import { OptionError, pickOptions } from "../options/parse.js";
import { checkPrompts } from "../planning/check-prompts.js";
import { planEvaluation } from "../planning/run-plan.js";
import { samplingOf } from "../planning/workload.js";
import { optionScrubber } from "../run/marked-options.js";
import { joinLaunchedRanks } from "../training/launch.js";
import { CommandModel } from "./command-model.js";
import { completeHooks, type Hooks } from "./hooks.js";
import { type Resources, withResources } from "./resources.js";

/** Runs the agent and rewards on every task without training, as `espalier eval` does. */
export async function evaluate(config: EvalConfig, given: Hooks = {}): Promise<EvalResult> {
  await joinLaunchedRanks(config);
  const hooks = completeHooks(given);
  return withResources(hooks, async (resources) => {
    const model = new CommandModel(resources, hooks);
    const { options, workload } = await planEvaluation(model, config, resources, hooks);
    const { saveSft, saveEpisodes } = await openOutputs(options, resources);
    const sft = saveSft && new SftFile(saveSft, options.passThreshold);
    const saved = saveEpisodes && new EpisodeFile(saveEpisodes, { scrub: optionScrubber(model.registry) });
    const setup = { ...pickOptions(requestLimitOptions, options), trainable: false };
    // A hosted model is sent only what the user set, and refuses what cannot apply to it.
    const asGiven = <Values extends object>(values: Values) => givenOnly(values, config);
    const trainer = await model.load(asGiven(pickOptions(frozenModelOptions, options)), setup);
    if (!trainer.isHosted) await checkPrompts(workload, trainer, hooks);
    const sampling = samplingOf(asGiven(options));

    const { result, firstError } = await playEval(trainer, workload.tasks, {
      episodeOptions: { ...workload.episodeOptions, sampling },
      batchSize: options.batchSize,
      passThreshold: options.passThreshold,
      onProgress: (done, total) => hooks.onProgress({ kind: "episodes", done, total }),
      async onGroups(groups) {
        await saved?.add(groups);
        for (const { episodes } of groups) await sft?.add(episodes);
      },
    });
    // The episodes of an evaluation that has no result are what shows why.
    await saveEpisodes?.publish();
    if (!result) throw firstError;
    if (firstError) hooks.onWarning(`Some episodes ended in an error. The first: ${firstError.message}`);
    return {
      ...result,
      ...(saveEpisodes && { episodesPath: saveEpisodes.path }),
      ...(sft && { sft: await sft.publish(hooks.onWarning) }),
    };
  });
}

type OutputKey = keyof typeof evalOutputOptions;

/** Opens the files to write, so that a path which is taken or cannot be written is refused at once. */
async function openOutputs(options: Partial<Record<OutputKey, string>>, resources: Resources) {
  const files: Partial<Record<OutputKey, NewFile>> = {};
  for (const key of ["saveSft", "saveEpisodes"] as const) {
    const given = options[key];
    if (given === undefined) continue;
    const refuse = (problem: string): never => {
      throw new OptionError(evalOptions, (name) => `${name(key)} ${given} ${problem}. Name another file.`);
    };
    const path = resolve(given);
    if (existsSync(path)) refuse("already exists");
    if (path === files.saveSft?.path) refuse("is where the SFT rows go");
    const file = await NewFile.open(path).catch((error) => refuse(`cannot be written (${messageOf(error)})`));
    resources.defer(() => file.close());
    files[key] = file;
  }
  return files;
}

/** Checked values, without the defaults that were filled in. */
function givenOnly<Values extends object>(values: Values, config: EvalConfig): Values {
  return Object.fromEntries(
    Object.entries(values).filter(([key]) => Reflect.get(config, key) !== undefined),
  ) as Values;
}
