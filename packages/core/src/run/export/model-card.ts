import { basename, isAbsolute } from "node:path";
import { sum } from "../../metrics/means.js";
import { HUB_ID } from "../../model/layout.js";
import { type LoggedMetrics, lastMetrics } from "../metrics-file.js";
import type { RunSummary } from "../reader.js";
import { isEvaluated } from "../status.js";
import type { ExportResult } from "./export.js";

/** The settings that a card shows. They are listed, so that a new option's path or secret never gets in. */
const SETTINGS = {
  learningRate: "Learning rate",
  lrDecayStyle: "Learning rate decay",
  warmupSteps: "Warm-up steps",
  weightDecay: "Weight decay",
  batchSize: "Tasks per step",
  updatesPerBatch: "Updates per step",
  klLossCoef: "KL coefficient",
  entropyCoef: "Entropy coefficient",
  loraRank: "LoRA rank",
  loraAlpha: "LoRA alpha",
  dtype: "Precision in training",
  seed: "Seed",
};
const SAMPLING_SETTINGS = {
  nSamples: "Episodes per task",
  temperature: "Temperature",
  topP: "Top-p",
  topK: "Top-k",
  maxNewTokens: "Most tokens in a reply",
  disableThinking: "Thinking disabled",
  reasoningMode: "Reasoning mode",
};
/** One step's reward is mostly the luck of its tasks. */
const MEAN_STEPS = 10;

/** Which of a run's weights a card is for. */
export interface CardSubject extends Pick<ExportResult, "step" | "form" | "base" | "roles"> {
  readonly role?: string;
  /** The form of the base that an adapter was trained on. */
  readonly quantize?: string;
}

type Row = readonly string[];

/** The text of a Hugging Face model card. It names local models and data by their last name alone. */
export async function modelCard(run: RunSummary, subject: CardSubject): Promise<string> {
  const options = run.record?.options ?? {};
  const { step, form } = subject;
  const base = subject.base ?? run.model;
  const recent = await lastMetrics(run.path, MEAN_STEPS, (line) => line.step <= step);
  const hubId = hubIdOf(base);
  const metadata = {
    library_name: form === "adapter" ? "peft" : "transformers",
    pipeline_tag: "text-generation",
    ...(hubId && { base_model: hubId, base_model_relation: form === "adapter" ? "adapter" : "finetune" }),
    tags: ["espalier", run.algo, ...(form === "model" ? [] : ["lora"])],
  };
  const { stringify } = await import("yaml");
  const description = options.modelDescription ?? options.description;
  const results = await resultsOf(run, step, recent);
  const blocks = [
    `---\n${stringify(metadata, { version: "1.1" })}---`,
    `# ${plain(options.modelName ?? options.runName ?? run.name)}`,
    ...(description === undefined ? [] : [plain(description)]),
    introduction(run, subject, base),
    "## Use",
    usage(subject),
    "## Training",
    table(["Setting", "Value"], settingsOf(run, recent.at(-1))),
    ...(results.length > 0 ? ["## Results", ...results] : []),
  ];
  return `${blocks.join("\n\n")}\n`;
}

function introduction(
  run: RunSummary,
  { step, form, role, roles, quantize }: CardSubject,
  base: string,
): string {
  const what = {
    model: `A fine-tune of ${modelName(base)}`,
    adapter: `A LoRA adapter for ${modelName(base)}`,
    merged: `A fine-tune of ${modelName(base)}, with its LoRA adapter merged in`,
  }[form];
  const onQuantized =
    form === "adapter"
      ? "It was trained on that model in 4 bits (NF4), so quantize the base likewise to get the same outputs."
      : "It was trained on that model in 4 bits (NF4), and is built on those weights, dequantized.";
  return [
    `${what}, trained with Espalier by ${plain(run.algo)}.`,
    `These are the weights after step ${step} of ${run.totalSteps}.`,
    run.best?.step === step && `That step was the best by ${plain(run.best.metric)}.`,
    role !== undefined && `It is the adapter of the role ${plain(role)}.`,
    roles.length > 0 && `These roles have adapters of their own, in subfolders: ${plain(roles.join(", "))}.`,
    quantize !== undefined && onQuantized,
  ]
    .filter(Boolean)
    .join(" ");
}

function usage({ form }: CardSubject): string {
  const [library, loader] =
    form === "adapter" ? ["peft", "AutoPeftModelForCausalLM"] : ["transformers", "AutoModelForCausalLM"];
  return [
    "In this folder, `espalier serve --ckpt .` serves it through an OpenAI-compatible API. In Python:",
    "",
    "```python",
    `from ${library} import ${loader}`,
    "from transformers import AutoTokenizer",
    "",
    `model = ${loader}.from_pretrained(".")`,
    'tokenizer = AutoTokenizer.from_pretrained(".")',
    "```",
  ].join("\n");
}

function settingsOf({ record, algo }: RunSummary, last: LoggedMetrics | undefined): Row[] {
  const options = record?.options ?? {};
  const isTraffic = options.fromTraffic !== undefined;
  const labels = Object.entries({ ...SETTINGS, ...(last?.episodes && !isTraffic ? SAMPLING_SETTINGS : {}) });
  const own = Object.entries(Object(Object(options.plugins)[algo]));
  const rewards = Object.keys(last?.rewards ?? {});
  const data = [lastName(String(options.datasetPath)), options.split].filter(Boolean).join(", ");
  const rows: [string, unknown][] = [
    ["Method", algo],
    ...own.flatMap(([key, value]): [string, unknown][] =>
      typeof value === "number" || typeof value === "boolean" ? [[`${algo}.${key}`, value]] : [],
    ),
    ["Data", isTraffic ? "Recorded traffic" : data],
    ["Rewards", rewards.join(", ") || undefined],
    ["Teacher", typeof options.teacherCkpt === "string" ? lastName(options.teacherCkpt) : undefined],
    ...labels.map(([key, label]): [string, unknown] => [
      label,
      options[key] === false ? undefined : options[key],
    ]),
  ];
  return rows.flatMap(([label, value]) => (value === undefined ? [] : [[label, String(value)]]));
}

async function resultsOf(run: RunSummary, step: number, recent: readonly LoggedMetrics[]): Promise<string[]> {
  const blocks: string[] = [];
  const [evaluated] = await lastMetrics(run.path, 1, (line) => line.step <= step && isEvaluated(line));
  if (evaluated) {
    const [first] = await lastMetrics(run.path, 1, (line) => line.step === 1);
    const before = scoresOf(first?.baseline ?? {});
    const rows = [...scoresOf(evaluated)].map(([name, score]) => [name, before.get(name) ?? "", score]);
    blocks.push(table(["Eval", "Before training", `Step ${evaluated.step}`], rows));
  }
  const key = recent.some(({ reward }) => typeof reward === "number") ? "reward" : "loss";
  const values = recent.flatMap((line) => line[key] ?? []);
  if (values.length > 0) {
    const mean = digits(sum(values) / values.length);
    blocks.push(`The mean ${key} on the training data in steps ${recent[0].step} to ${step} was ${mean}.`);
  }
  return blocks;
}

function scoresOf({ evals = {}, valLoss }: Pick<LoggedMetrics, "evals" | "valLoss">): Map<string, string> {
  const scores = new Map<string, string>();
  if (typeof valLoss === "number") scores.set("validation loss", digits(valLoss));
  for (const [name, { reward, interval, passAtK = {} }] of Object.entries(evals)) {
    const range = interval ? ` (95% interval ${interval.map(digits).join(" to ")})` : "";
    if (typeof reward === "number") scores.set(`${name}: reward`, digits(reward) + range);
    for (const [k, share] of Object.entries(passAtK)) scores.set(`${name}: pass@${k}`, digits(share));
  }
  return scores;
}

/** A folder in the Hub's cache is that Hub model too. */
function hubIdOf(model: string): string | undefined {
  const id = /\/models--([^/]+)\/snapshots\/[^/]+$/.exec(model)?.[1].replace("--", "/") ?? model;
  return HUB_ID.test(id) ? id : undefined;
}

function modelName(model: string): string {
  const id = hubIdOf(model);
  if (id) return `[${plain(id)}](https://huggingface.co/${id})`;
  return `the ${isAbsolute(model) ? "local" : "built-in"} model ${plain(basename(model))}`;
}

function lastName(path: string): string {
  return isAbsolute(path) ? (hubIdOf(path) ?? basename(path)) : path;
}

function table(head: Row, rows: readonly Row[]): string {
  const line = (cells: Row) => `| ${cells.join(" | ")} |`;
  return [line(head), line(head.map(() => "---")), ...rows.map((row) => line(row.map(plain)))].join("\n");
}

/** Text on one line, with nothing that Markdown would take for markup. */
function plain(text: unknown): string {
  return String(text)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim()
    .replace(/[\\`*[\]<>|#~&$]|(?<![a-z\d])_|_(?![a-z\d])|^[-+=](?!\d)/gi, "\\$&");
}

function digits(value: number): string {
  return String(Number(value.toPrecision(4)));
}
