import type { ChatTokenizer } from "../chat/tokenizer.js";
import { textOf } from "../chat/vocabulary.js";
import type { Quantization } from "../contracts/backend.js";
import type { ModelSource } from "../contracts/model.js";
import { InputError } from "../errors.js";
import type { Need } from "../loss/token-batch.js";
import { newAdapter } from "../model/lora/adapter.js";
import { openModel } from "../model/open.js";
import { locationOf } from "../model/save.js";
import { requireLanguageModel, withValueHead } from "../model/value-head.js";
import { randomKey } from "../random.js";
import { baseOf, type Recipe, type WholeRecipe } from "./loader.js";
import { noTeacher } from "./options.js";
import { loadTokenizer, type Opening, type PolicyPlan, requireCapabilities } from "./policy-plan.js";

/** Opens and checks a model that is used beside the policy. Undefined stands for the starting weights. */
export async function planCompanion(
  need: Need,
  policy: PolicyPlan,
  opening: Opening,
): Promise<Recipe | undefined> {
  const { modelPath, refCkpt, teacherCkpt, criticCkpt } = opening.options;
  const path = { reference: refCkpt, teacher: teacherCkpt, critic: criticCkpt }[need];
  if (need === "teacher" && path === undefined) throw noTeacher();
  const { name, backend } = opening.backend;
  if (need === "critic" && !backend.capabilities.values) {
    throw new InputError(
      `The backend "${name}" cannot run a value head, which a critic has. ` +
        "Use a method without a critic, such as gspo or grpo, or another backend.",
    );
  }
  // Quantizing is asked of the student, so its own model still teaches it in full precision.
  const isRounded = baseOf(policy.shared.start).quantize && !policy.source.adapter?.quantize;
  const isOwn = path === undefined || (path === modelPath && !(need === "teacher" && isRounded));
  const source = isOwn ? undefined : await open(need, path, policy, opening);
  let recipe: Recipe;
  if (need === "critic") recipe = criticRecipe(source, policy, opening);
  else if (source) recipe = onBase(source, frozenBase(source, source.adapter?.quantize, policy), false);
  else return need === "teacher" ? policy.shared.start : undefined;
  requireCapabilities(recipe, opening.backend);
  return recipe;
}

/** A source's adapter on a frozen base, or that base if it has none. */
export function onBase({ adapter }: ModelSource, base: WholeRecipe, trainable: boolean): Recipe {
  return adapter ? { base, adapter: { source: adapter, trainable } } : base;
}

async function open(need: Need, path: string, policy: PolicyPlan, opening: Opening): Promise<ModelSource> {
  const { options, registry, signal, onProgress, onWarning } = opening;
  const outline = opening.backend.backend.capabilities.ownModels;
  const source = await openModel(path, registry, { outline, signal, onProgress });
  if (need !== "critic") requireLanguageModel(source, `The ${need} ${path}`);
  const difference = vocabularyDifference(policy, {
    source,
    tokenizer: await loadTokenizer(source, opening),
  });
  if (difference) {
    throw new InputError(
      `The ${need} ${path} has a different vocabulary from ${options.modelPath}: ${difference}. ` +
        "It reads the policy's token ids, so use a model with the same tokenizer.",
    );
  }
  const { contextLength } = source.graph;
  if (contextLength < Math.min(policy.source.graph.contextLength, options.maxContextLen ?? Infinity)) {
    onWarning(
      `The ${need} ${path} has a context of ${contextLength} tokens, which is less than the policy's, ` +
        "and a longer sequence is an error. Set maxContextLen (--max-context-len) to that to rule it out.",
    );
  }
  return source;
}

/** The critic is an adapter if the policy is, or if it was saved as one. */
function criticRecipe(named: ModelSource | undefined, policy: PolicyPlan, opening: Opening): Recipe {
  const { trainable, options } = opening;
  const source = named ?? policy.source;
  const check = named ? undefined : policy.shared.start.check;
  const { quantize } = baseOf(policy.shared.current);
  if (source.adapter) {
    const base = frozenBase(source, named ? source.adapter.quantize : quantize, policy);
    return { ...onBase(withValueHead(source), base, trainable), check };
  }
  if (!policy.lora) {
    return { source: withValueHead(source), trainable, maxContextLength: options.maxContextLen, check };
  }
  const key = randomKey("critic", options.seed);
  const adapter = newAdapter(source, { ...policy.lora, key, quantize, valueHead: true });
  return onBase({ ...source, adapter }, frozenBase(source, quantize, policy), trainable);
}

/** The policy's own frozen weights if they are the same, since they then cost nothing. */
function frozenBase(
  source: ModelSource,
  quantize: Quantization | undefined,
  policy: PolicyPlan,
): WholeRecipe {
  const own = baseOf(policy.shared.start);
  if (locationOf(own.source.files) === locationOf(source.files) && own.quantize === quantize) return own;
  return { source, trainable: false, quantize, maxContextLength: own.maxContextLength };
}

interface Tokenized {
  readonly source: ModelSource;
  readonly tokenizer: ChatTokenizer;
}

/** Embeddings are padded to different sizes within one family, so those count only without a tokenizer. */
function vocabularyDifference(policy: Tokenized, other: Tokenized): string | undefined {
  if (!policy.tokenizer.hasText || !other.tokenizer.hasText) {
    const [ours, theirs] = [policy, other].map(({ source }) => source.graph.vocabSize);
    return ours === theirs ? undefined : `it has ${theirs} tokens, not ${ours}`;
  }
  const [ours, theirs] = [policy, other].map(({ tokenizer }) => tokenizer.vocabulary.bytes);
  const id = (ours.length > theirs.length ? ours : theirs).findIndex((_, i) => ours[i] !== theirs[i]);
  const show = (bytes?: string) => (bytes === undefined ? "unused" : JSON.stringify(textOf(bytes)));
  return id < 0 ? undefined : `its token ${id} is ${show(theirs[id])}, not ${show(ours[id])}`;
}
