import { z } from "zod";
import {
  choice,
  describeOptions,
  infoOf,
  nonNegative,
  type OptionGroups,
  option,
  text,
  trainOptionGroups,
  trainOptions,
} from "../../../../core/src/host.js";
import type { Registry } from "../../../../core/src/index.js";
import type { ValueRules } from "./values.js";

/** A key of `config.yml`. */
export interface ConfigKey extends ValueRules {
  /** Such as `data.batch_size`. */
  readonly path: string;
  /** An older path, which is still read. */
  readonly formerly?: string;
  readonly help: string;
  /** The default, or what happens without the key, in words. */
  readonly fallback?: string;
  /** The option that takes its value as it is. Shorthands and unused keys have none. */
  readonly option?: string;
  /** The flags that say the same. An unused key has none. */
  readonly flags: readonly string[];
}

/** The defaults in which a project differs from `train`. */
export const PROJECT_DEFAULTS = {
  datasetPath: "train.jsonl",
  nSamples: 4,
  maxContextLen: 32768,
  learningRate: 1e-4,
  runsDir: "runs",
} as const;

/** The section for the flags under each heading of the help. Any other heading's go in `trainer`. */
const SECTIONS: Readonly<Record<string, string>> = {
  Model: "model",
  Plugins: "rollout",
  Tools: "rollout",
  Sandbox: "sandbox",
  Data: "data",
  Traffic: "traffic",
  Sampling: "rollout",
  Algorithm: "algorithm",
  "Options of algorithms": "algorithm",
};

const unsetBy = (...values: unknown[]) => new Map(values.map((value) => [value, undefined]));
const oneOrMore = z.union([text(), z.array(text()).min(1)], {
  error: "must be a model, or a list of models",
});

/** Where an option's key is not simply its flag in snake case, mostly because ReinforceNow has named it. */
const EXCEPTIONS: Readonly<Record<string, Partial<ConfigKey>>> = {
  runName: { path: "project_name", synonyms: unsetBy(""), fallback: "the project folder's name" },
  description: { path: "description", synonyms: unsetBy("") },
  plugin: {
    path: "plugin_files",
    help: "Plugin files besides rewards.ts, tools.ts, agent.ts and algorithm.ts",
  },
  plugins: { path: "plugins", help: "Each plugin's options, under its name" },
  evals: { path: "evals", help: "Tasks to evaluate on while training" },
  datasetPath: { path: "data.train_file" },
  fromTraffic: { path: "data.from_traffic" },
  datasetLoaderFn: { path: "data.loader" },
  nSamples: { path: "data.group_size" },
  valSplit: { path: "data.val_split", synonyms: unsetBy(0) },
  valPath: { path: "data.val_path" },
  valPathSplit: { path: "data.val_path_split" },
  valSamples: { path: "data.val_samples" },
  modelPath: {
    path: "model.path",
    schema: oneOrMore,
    help: "A model or adapter folder, a Hub id or tiny; or a list, for one run each",
  },
  modelName: { path: "model.name", synonyms: unsetBy("") },
  modelDescription: { path: "model.description", synonyms: unsetBy("") },
  loraRoles: { path: "model.lora_roles" },
  algo: { path: "algorithm.name", fallback: "gspo, or as dataset_type and loss_fn say" },
  advEstimator: { help: "Where the advantages come from: grpo, gae (a critic), reinforce or any algorithm" },
  reward: { path: "rollout.rewards" },
  tool: { path: "rollout.tools" },
  maxNewTokens: { path: "rollout.max_tokens" },
  maxContextLen: { path: "rollout.max_context_window", fallback: "32768, or the model's context if less" },
  disableThinking: { path: "rollout.disable_thinking" },
  reasoningMode: {
    path: "rollout.reasoning_mode",
    formerly: "rollout.thinking_mode",
    synonyms: new Map(
      Object.entries({ none: "disabled", minimal: "low", easy: "low", hard: "high", xhigh: "high" }),
    ),
  },
  mcpUrl: { synonyms: unsetBy("") },
  maxToolResponse: {
    formerly: "rollout.max_tool_response_chars",
    help: "The most bytes of a tool's result that the model is shown",
  },
  agentTimeoutS: { path: "rollout.rollout_timeout" },
  rewardTimeoutS: { path: "rollout.reward_timeout" },
  sandbox: { path: "sandbox.name" },
  teacherCkpt: { path: "teacher.path" },
  epochs: { path: "trainer.num_epochs" },
  maxSteps: { path: "trainer.max_steps" },
  seed: { path: "trainer.seed" },
  learningRate: { path: "trainer.learning_rate" },
  saveInterval: { path: "trainer.save_step", synonyms: unsetBy(-1) },
  valInterval: { path: "trainer.eval_step", synonyms: unsetBy(0, -1) },
  logger: { path: "trainer.loggers" },
};

/** Keys that stand for several options, or for one that depends on the rest. See `shorthands.ts`. */
const SHORTHANDS: readonly ConfigKey[] = [
  {
    path: "dataset_type",
    schema: choice("rl", "sft", "dpo", "distill", "midtrain"),
    help: "The kind of training: rl, sft, dpo, distill or midtrain",
    fallback: "rl",
    flags: ["--algo"],
  },
  {
    path: "model.qlora_rank",
    schema: trainOptions.loraRank,
    help: "Train a LoRA adapter of this rank on a 4-bit base",
    flags: ["--lora-rank", "--quantize"],
  },
  {
    path: "model.qlora_alpha",
    schema: trainOptions.loraAlpha,
    help: infoOf(trainOptions.loraAlpha).help,
    fallback: infoOf(trainOptions.loraAlpha).unset,
    flags: ["--lora-alpha"],
  },
  {
    path: "algorithm.loss_fn",
    schema: choice("ppo", "importance_sampling"),
    help: "The loss that goes with adv_estimator: ppo or importance_sampling",
    flags: ["--algo", "--adv-estimator"],
  },
  {
    path: "algorithm.kl_penalty_coef",
    schema: nonNegative,
    help: "The weight of the KL to the reference model, or in distillation to the teacher",
    fallback: "0.01 with loss_fn, else 0; 1 in distillation",
    flags: ["--kl-loss-coef", "--distill-kl-coef"],
  },
  {
    path: "teacher.agentic",
    schema: z.boolean({ error: "must be true or false" }),
    help: "Whether the student may take several turns; false allows one reply",
    fallback: "as max_turns says",
    flags: ["--max-turns"],
  },
];

const UNUSED: readonly ConfigKey[] = [
  ...["project_id", "dataset_id", "dataset_name", "organization_id", "trainer.max_billing"],
].map((path) => ({ path, schema: z.unknown(), help: "Accepted and unused", flags: [] }));

/** The section that a path is in. A key at the top level has none. */
export function sectionOf(path: string): string | undefined {
  return path.includes(".") ? path.slice(0, path.indexOf(".")) : undefined;
}

/** A path without its section. */
export function nameOf(path: string): string {
  return path.slice(path.indexOf(".") + 1);
}

/** Every key of `config.yml`, with those for the flags of the registry's plugins. */
export function configKeys(registry?: Registry): ConfigKey[] {
  const derived = Object.entries(projectGroups(registry)).flatMap(([heading, shape]) =>
    describeOptions(shape).map(({ key, flags, help, fallback, required, value }): ConfigKey => {
      const section = SECTIONS[heading] ?? "trainer";
      const name = flags[0].slice(2).replaceAll("-", "_");
      return {
        path: `${section}.${name.replace(new RegExp(`^${section}_`), "")}`,
        option: key,
        schema: shape[key],
        secret: infoOf(shape[key]).secret,
        fallback: required ? "required" : fallback,
        flags,
        help,
        value,
        ...EXCEPTIONS[key],
      };
    }),
  );
  // A plugin's flag does not take over a key that is spoken for. The plugins section still reaches it.
  const keys = [...derived, ...SHORTHANDS, ...UNUSED];
  const isFixed = ({ option }: ConfigKey) => option === undefined || option in EXCEPTIONS;
  const fixed = new Set(keys.filter(isFixed).map(({ path }) => path));
  return keys.filter((key) => isFixed(key) || !fixed.has(key.path));
}

/** The flags of `run` and `test`: those of `train`, none of them required, and each switch with an opposite. */
export function projectOptionGroups(): OptionGroups {
  return mapOptions(projectGroups(), (key, schema) => {
    const { flags, value, negation } = describeOptions({ [key]: schema })[0];
    const info = { ...infoOf(schema), unset: EXCEPTIONS[key]?.fallback ?? infoOf(schema).unset };
    if (key === "modelPath") return option(schema.optional(), { ...info, unset: "model.path" });
    return option(schema, {
      ...info,
      negation: value ? undefined : (negation ?? `--no-${flags[0].slice(2)}`),
    });
  });
}

function projectGroups(registry?: Registry): OptionGroups {
  const defaults: Readonly<Record<string, unknown>> = PROJECT_DEFAULTS;
  return mapOptions(trainOptionGroups(registry), (key, schema) =>
    Object.hasOwn(defaults, key)
      ? option(schema.default(defaults[key]), { ...infoOf(schema), unset: undefined })
      : schema,
  );
}

function mapOptions(
  groups: OptionGroups,
  change: (key: string, schema: z.ZodType) => z.ZodType,
): OptionGroups {
  return Object.fromEntries(
    Object.entries(groups).map(([heading, shape]) => [
      heading,
      Object.fromEntries(Object.entries(shape).map(([key, schema]) => [key, change(key, schema)])),
    ]),
  );
}
