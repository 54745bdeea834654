import { getHeapStatistics } from "node:v8";
import type { TemplateValue } from "./python-json.js";

/** One step of the interpreter, or one value in a list, costs about as much as this many characters. */
const STEP_CHARACTERS = 32;
/** What any rendering may spend, and the size that any value may have, in characters. */
const LEAST_WORK = 2 ** 25;
const LEAST_SIZE = 2 ** 22;
/** Published templates go through the whole conversation a few times for each message. */
const PASSES_PER_ITEM = 1024;
/** Escaping and indenting make a prompt larger than its conversation. */
const MOST_GROWTH = 16;
const WORK_BETWEEN_HEAP_CHECKS = 2 ** 24;

const SIZE = Symbol("size");

/** A template has passed a limit, whatever it was trying to say. */
export class TemplateLimitError extends Error {}

/**
 * Bounds one rendering by the size of what it is given, since a template comes with a model from anywhere.
 * It counts work and not time, so that a run does not depend on the machine's load.
 */
export class RenderBudget {
  private readonly mostWork: number;
  private readonly mostSize: number;
  private work = 0;
  private heapCheckAt = WORK_BETWEEN_HEAP_CHECKS;
  private leastFreeBytes?: number;

  constructor(inputs: readonly TemplateValue[]) {
    const size = inputs.reduce((sum, input) => sum + sizeOf(input), 0);
    const items = inputs.reduce((sum, { value }) => sum + (Array.isArray(value) ? value.length : 1), 0);
    this.mostWork = LEAST_WORK + PASSES_PER_ITEM * items * size;
    this.mostSize = LEAST_SIZE + MOST_GROWTH * size;
  }

  /** Counts steps that touch no large value. */
  countSteps(steps: number): void {
    this.spend(steps * STEP_CHARACTERS);
  }

  /** Counts a value whole, as whatever takes it next may read all of it. */
  countValue(value: TemplateValue): void {
    const size = sizeOf(value);
    this.checkSize(size);
    this.spend(size);
  }

  /** Throws if no value may have this many characters. */
  readonly checkSize = (characters: number): void => {
    if (characters <= this.mostSize) return;
    throw new TemplateLimitError(`it builds a value of more than ${this.mostSize} characters`);
  };

  private spend(characters: number): void {
    this.work += characters;
    if (this.work > this.mostWork) {
      throw new TemplateLimitError("it does far more work than a conversation of this size takes");
    }
    if (this.work < this.heapCheckAt) return;
    // A long conversation allows more work than memory would hold, were the template to keep all it makes.
    this.heapCheckAt = this.work + WORK_BETWEEN_HEAP_CHECKS;
    const { heap_size_limit, used_heap_size } = getHeapStatistics();
    const freeBytes = heap_size_limit - used_heap_size;
    this.leastFreeBytes ??= freeBytes / 4;
    if (freeBytes < this.leastFreeBytes) throw new TemplateLimitError("it takes too much memory");
  }
}

/** About how long a value is when printed. A part that it holds twice counts twice. */
function sizeOf(node: TemplateValue & { [SIZE]?: number }): number {
  const { value } = node;
  if (typeof value === "string") return STEP_CHARACTERS + value.length;
  if (node.type === "NamespaceValue" || !(Array.isArray(value) || value instanceof Map)) {
    return STEP_CHARACTERS;
  }
  if (node[SIZE] !== undefined) return node[SIZE];
  let size = STEP_CHARACTERS;
  if (value instanceof Map) for (const name of value.keys()) size += name.length;
  for (const item of Array.isArray(value) ? value : [...value.values()]) {
    // Only a namespace can change, so a size that includes none can be kept.
    if (item.type === "NamespaceValue")
      throw new TemplateLimitError("it puts a namespace in a list or a dict");
    size += item[SIZE] ?? sizeOf(item);
  }
  node[SIZE] = size;
  return size;
}
