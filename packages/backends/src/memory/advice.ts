import {
  type AdapterRequest,
  InputError,
  type LoadOptions,
  newAdapter,
  randomKey,
} from "../../../core/src/index.js";
import type { TreeShape } from "../tree/passes.js";
import { halvings, MemoryBudget } from "./budget.js";

/** A change of flags that may lower the need. */
interface Remedy {
  readonly flag: string;
  readonly change: Partial<LoadOptions>;
}

/** The rank at which an adapter is suggested. */
const SUGGESTED_RANK = 16;

type IsEnough = (budget: MemoryBudget) => boolean;

/** The error for a model that does not fit. `isShared` says that another model holds some of the memory. */
export function loadRefusal(budget: MemoryBudget, isShared = false): InputError {
  const { situation, neededBytes } = budget;
  const { parameters, trains } = budget.footprint;
  const fits: IsEnough = (other) => other.fits;
  const leanest = changed(budget, leanerModels(budget).slice(-1));
  const leastBytes = changed(leanest, remediesFor(leanest, fits)).neededBytes;
  const floor = leastBytes < neededBytes ? `No flag brings that below ${formatMemory(leastBytes)}. ` : "";
  const advice = adviceFor(budget, fits) ?? `${floor}Use a smaller model, or free some memory.`;
  const { memory, elsewhere } = situation.device.words;
  const count =
    parameters < 1e9 ? `${(parameters / 1e6).toPrecision(3)}M` : `${(parameters / 1e9).toFixed(1)}B`;
  return new InputError(
    `${trains ? "Training" : "Running"} ${situation.source.files.name} (${count} parameters) ` +
      `needs at least ${formatMemory(neededBytes)} of ${memory}, and ` +
      `${formatMemory(situation.availableBytes)} is available. ` +
      `${advice}${sharingAdvice(budget, isShared)}${elsewhere ? ` Or use ${elsewhere}.` : ""}`,
  );
}

/** The error for a tree that does not fit. */
export function treeRefusal(budget: MemoryBudget, tree: TreeShape, isShared = false): InputError {
  const advice = adviceFor(budget, (other) => other.fits && other.holds(tree));
  return new InputError(
    `There is not enough memory for a sequence of ${tree.longestPath + 1} tokens. ` +
      `${advice ? `${advice} Otherwise, lower` : "Lower"} --max-context-len, or free some memory.` +
      sharingAdvice(budget, isShared),
  );
}

/** The error for an adapter that the load did not leave room for. */
export function adapterRefusal({ situation }: MemoryBudget, bytes: number): InputError {
  return new InputError(
    `There is no room in ${situation.device.words.memory} for another adapter of ${formatMemory(bytes)} on ` +
      `${situation.source.files.name}. Use fewer adapters or a lower --lora-rank, or free some memory.`,
  );
}

/** What a model was doing when the device ran out of memory. */
export type Activity = "loading" | "sampling" | "scoring" | "stepping";

/** Whether the engine threw this for lack of the device's memory. */
export function isOutOfMemory(error: unknown): error is Error {
  return error instanceof Error && "code" in error && error.code === "ENOMEM";
}

/** The error for memory that the budget counted on and the device did not have. */
export function shortage(cause: Error, activity: Activity, budget: MemoryBudget, isShared: boolean): Error {
  const { activationCheckpointing, adam8bit, dtype } = budget.options;
  const smaller = halvings(budget.maxBatchTokens).at(1);
  const inPass = activity === "sampling" || activity === "scoring";
  const flags = [
    inPass && smaller !== undefined && `--max-batch-tokens ${smaller}`,
    activity === "scoring" &&
      budget.footprint.trains &&
      !activationCheckpointing &&
      "--activation-checkpointing",
    activity === "stepping" && !adam8bit && "--adam-8bit",
    dtype === "float32" && "--dtype bfloat16",
    inPass && budget.footprint.imageBytes > 0 && "a lower --max-image-tokens",
    "a lower --max-context-len",
  ].filter(Boolean);
  const advice = `Try ${flags.join(", or ")}. Another program may also be using the device.`;
  return new Error(`${cause.message} ${advice}${sharingAdvice(budget, isShared)}`, { cause });
}

/** What to tell a user whose weights will depend on how much memory was free. */
export function budgetWarning(budget: MemoryBudget): string | undefined {
  const { situation, options, footprint, maxBatchTokens } = budget;
  const wanted = options.maxBatchTokens ?? situation.device.preferredBatchTokens;
  if (!footprint.trains || maxBatchTokens === wanted) return undefined;
  return (
    `Memory is short, so a pass takes ${maxBatchTokens} tokens instead of ${wanted}, which changes ` +
    `rounding. Pass --max-batch-tokens ${maxBatchTokens} to repeat this run elsewhere.`
  );
}

/** Only a cache that is taken whole keeps memory from a later model. */
function sharingAdvice({ situation }: MemoryBudget, isShared: boolean): string {
  if (!isShared || !situation.device.takesTurns) return "";
  return " Another model in this process holds memory: load it with a low --max-cached-tokens (maxCachedTokens).";
}

/** The flags that a resumed run may add, and then the least change of model that is enough. */
function adviceFor(budget: MemoryBudget, isEnough: IsEnough): string | undefined {
  const sameModel = wayOut(budget, isEnough);
  const changes = [...smallerImages(budget), ...leanerModels(budget)];
  const leaner = changes.find((remedy) => isEnough(changed(budget, [remedy])));
  if (!leaner) return sameModel;
  if (!sameModel) return `It would fit with ${leaner.flag}.`;
  return `${sameModel} A new run would also fit with ${leaner.flag}.`;
}

function smallerImages({ footprint }: MemoryBudget): Remedy[] {
  const limits = footprint.imageBytes > 0 ? halvings(footprint.maxImageTokens).slice(1) : [];
  return limits.map((maxImageTokens) => ({
    flag: `--max-image-tokens ${maxImageTokens}`,
    change: { maxImageTokens },
  }));
}

/** Changes to what is trained or run, which a resumed run cannot make. Each saves more than the last. */
function leanerModels({ situation: { source, sizes }, options }: MemoryBudget): Remedy[] {
  const { trainable, quantize, dtype, scoresOnly } = options;
  if (!source.graph.ops.some(({ kind }) => kind === "linear")) return [];
  const saves = !quantize && sizes.quantizedBytes[dtype] < sizes.computeBytes[dtype];
  if (!trainable) {
    // The flag is for the policy, and a model that only scores is not that.
    return saves && !scoresOnly ? [{ flag: "--quantize nf4", change: { quantize: "nf4" } }] : [];
  }
  const adapter = newAdapter(source, { rank: SUGGESTED_RANK, key: randomKey() });
  const adapters: AdapterRequest[] = [{ source: adapter, trainable }];
  const lora = { flag: `--lora-rank ${SUGGESTED_RANK}`, change: { trainable: false, adapters } };
  const qlora: Remedy = { flag: `${lora.flag} --quantize nf4`, change: { ...lora.change, quantize: "nf4" } };
  return saves ? [lora, qlora] : [lora];
}

/** Names each remedy that is enough alone, or else a set that is enough together. */
function wayOut(budget: MemoryBudget, isEnough: IsEnough): string | undefined {
  const works = (remedies: readonly Remedy[]): boolean => isEnough(changed(budget, remedies));
  const all = remediesFor(budget, isEnough);
  const alone = all.filter((remedy) => works([remedy]));
  if (alone.length > 0) return `It would fit with ${alone.map(({ flag }) => flag).join(", or with ")}.`;
  if (!works(all)) return undefined;
  let together = all;
  for (const remedy of all) {
    const others = together.filter((other) => other !== remedy);
    if (works(others)) together = others;
  }
  return `It would fit with ${together.map(({ flag }) => flag).join(" and ")} together.`;
}

/** A resumed run must be allowed to make each of these. */
function remediesFor(budget: MemoryBudget, isEnough: IsEnough): Remedy[] {
  const budgets = halvings(budget.maxBatchTokens).map((maxBatchTokens) => ({
    flag: `--max-batch-tokens ${maxBatchTokens}`,
    change: { maxBatchTokens },
  }));
  return [
    { flag: "--activation-checkpointing", change: { activationCheckpointing: true } },
    budgets.find((remedy) => isEnough(changed(budget, [remedy]))) ?? budgets[budgets.length - 1],
    { flag: "--adam-8bit", change: { adam8bit: true } },
    { flag: "--dtype bfloat16", change: { dtype: "bfloat16" } },
  ];
}

function changed({ situation, options }: MemoryBudget, remedies: readonly Remedy[]): MemoryBudget {
  return new MemoryBudget(situation, Object.assign({}, options, ...remedies.map(({ change }) => change)));
}

/** A size in binary units, as devices are sold. */
export function formatMemory(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${amount.toFixed(power === 0 ? 0 : amount < 10 ? 2 : 1)} ${unit}`;
}
