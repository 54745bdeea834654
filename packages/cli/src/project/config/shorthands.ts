import type { Draft } from "./draft.js";
import type { Setting, Settings } from "./settings.js";
import type { Report } from "./yaml-tree.js";

const KL_WITH_LOSS_FN = 0.01;

/** What the steps that turn a file into options share. */
export interface Reading {
  readonly settings: Settings;
  readonly draft: Draft;
  /** The options given on the command line. */
  readonly flags: Readonly<Record<string, unknown>>;
  readonly report: Report;
  readonly warn: (text: string) => void;
}

/** Turns the keys that have no one option, which are ReinforceNow's, into options. */
export function expandShorthands(reading: Reading): void {
  expandQlora(reading);
  chooseAlgorithm(reading);
  expandKlPenalty(reading);
  expandAgentic(reading);
}

function given({ settings }: Reading, path: string): Setting | undefined {
  const setting = settings.get(path);
  return setting?.value === undefined ? undefined : setting;
}

/** Sets an option that may also have been set through its own key. */
function setOnce({ draft, report }: Reading, option: string, setting: Setting): void {
  const other = draft.origins.get(option);
  if (other) report(setting.tree.line, `${setting.name} and ${other.name} set the same thing. Keep one.`);
  else draft.set(option, setting.value, setting);
}

function expandQlora(reading: Reading): void {
  const [rank, alpha] = [given(reading, "model.qlora_rank"), given(reading, "model.qlora_alpha")];
  if (alpha) setOnce(reading, "loraAlpha", alpha);
  if (!rank) return;
  setOnce(reading, "loraRank", rank);
  if (reading.draft.values.quantize === undefined) reading.draft.set("quantize", "nf4", rank);
}

function chooseAlgorithm(reading: Reading): void {
  const { draft, flags, report, warn } = reading;
  const type = given(reading, "dataset_type");
  const name = given(reading, "algorithm.name");
  const loss = given(reading, "algorithm.loss_fn");
  const estimator = given(reading, "algorithm.adv_estimator");
  // Of the estimators, only PPO's has a critic.
  if (estimator?.value === "gae") draft.set("advEstimator", "ppo", estimator);
  if (name && loss)
    report(loss.tree.line, `${loss.name} and ${name.name} each choose the algorithm. Keep one.`);
  if (name) return;

  if (type && type.value !== "rl") {
    draft.set("algo", type.value, type);
    if (type.value !== "distill") return;
    // They describe distillation's own loss and advantages.
    if (estimator?.value === "grpo") draft.drop(["advEstimator"]);
    if (loss && loss.value !== "ppo" && flags.algo === undefined) {
      warn(`${loss.name} is not used: distillation clips its ratios, as ppo does.`);
    }
    return;
  }
  const cause = loss ?? estimator;
  if (!cause) return;
  const advantages = draft.values.advEstimator ?? "grpo";
  const clipped = advantages === "grpo" ? "grpo" : "ppo";
  const algo = loss?.value === "importance_sampling" ? "importance-sampling" : clipped;
  draft.set("algo", algo, cause);
  if (algo === advantages) draft.drop(["advEstimator"]);
  else draft.set("advEstimator", advantages, estimator ?? cause);
}

function expandKlPenalty(reading: Reading): void {
  const { draft, flags } = reading;
  const penalty = given(reading, "algorithm.kl_penalty_coef");
  const loss = given(reading, "algorithm.loss_fn");
  const isDistill = draft.values.algo === "distill";
  if (penalty) setOnce(reading, isDistill ? "distillKlCoef" : "klLossCoef", penalty);
  else if (loss && !isDistill && flags.algo === undefined && draft.values.klLossCoef === undefined) {
    draft.set("klLossCoef", KL_WITH_LOSS_FN, loss);
  }
}

function expandAgentic(reading: Reading): void {
  const { draft, flags, warn } = reading;
  const agentic = given(reading, "teacher.agentic");
  if (!agentic || flags.maxTurns !== undefined) return;
  const turns = Number(draft.values.maxTurns ?? 1);
  if (agentic.value === true) {
    if (turns === 1) warn(`${agentic.name} is true, but an episode has one turn. Raise rollout.max_turns.`);
    return;
  }
  if (turns > 1) warn(`${agentic.name} is false, so an episode has one turn, not ${turns}.`);
  draft.set("maxTurns", 1, agentic);
}
