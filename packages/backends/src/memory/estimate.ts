import type { LoadOptions, MemoryEstimate, ModelSource } from "../../../core/src/index.js";
import type { Addon, NativeModel, NativeSizes } from "../engine/addon.js";
import { graphRefusal } from "../engine/graph-refusal.js";
import { firstThat } from "../first-that.js";
import { hasRanks, type Layout, layOut } from "../split/layout.js";
import { MemoryBudget } from "./budget.js";
import type { DeviceNeeds } from "./footprint.js";

/**
 * Asks the budget that a load would make, so that the two cannot disagree. `availableBytes` is absent if
 * the device is not on this machine. Across ranks, the sizes are the first one's.
 */
export function estimateMemory(
  source: ModelSource,
  options: LoadOptions,
  addon: Addon,
  needsOf: (layout: Layout) => DeviceNeeds,
  availableBytes?: number,
): MemoryEstimate {
  const layout = layOut(source.graph, options);
  const device = { ...needsOf(layout), split: layout.split };
  const sizes = sizesOf(source, layout, options, addon);
  const budgetWith = (bytes: number, maxBatchTokens = options.maxBatchTokens) =>
    new MemoryBudget({ source, sizes, device, availableBytes: bytes }, { ...options, maxBatchTokens });

  // With no memory, a budget makes the most sparing choices that it can.
  const { neededBytes, footprint } = budgetWith(0);
  const { longLength: tokens, contextLength } = footprint;
  const passTokens = options.maxBatchTokens ?? device.preferredBatchTokens;
  const bytes = firstThat(0, Number.MAX_SAFE_INTEGER, (room) => takes(budgetWith(room, passTokens), tokens));
  const estimate = {
    weightBytes: footprint.weightBytes,
    cacheBytesPerToken: footprint.samplingSlotBytes,
    leastBytes: Math.ceil(neededBytes),
    sequence: { tokens, bytes },
  };
  if (availableBytes === undefined || hasRanks(options)) return estimate;
  const budget = budgetWith(availableBytes);
  const longestSequence = firstThat(0, contextLength, (length) => !takes(budget, length + 1));
  return { ...estimate, here: { availableBytes, longestSequence } };
}

function sizesOf(
  source: ModelSource,
  { graphs: [graph], ranks }: Layout,
  { dtype, trainable }: LoadOptions,
  addon: Addon,
): NativeSizes {
  let native: NativeModel | undefined;
  try {
    native = new addon.Model(graph, dtype, trainable, 1, false, { ...ranks, rank: 0 });
    return native.sizes();
  } catch (error) {
    throw graphRefusal(source, error);
  } finally {
    native?.close();
  }
}

/** Whether the model loads, and a sequence of this length is then sampled and, in training, trained on. */
function takes(budget: MemoryBudget, tokens: number): boolean {
  const { scoresOnly } = budget.options;
  if (!budget.fits || (!scoresOnly && budget.samplingSlots < tokens)) return false;
  // A sequence's last token is only a target.
  const tree = { size: tokens - 1, longestPath: tokens - 1 };
  return !(scoresOnly || budget.footprint.trains) || budget.holds(tree);
}
