import type { AdapterOrigin, AdapterSource, ModelFiles } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { isJsonObject } from "../json-text.js";
import type { ModelGraph } from "./graph.js";
import { CONFIG_FILE, namesClassifier } from "./layout.js";

/** A graph that has only a model's sizes, which the config of any family gives. It takes only text. */
export function outlineGraph(files: ModelFiles, config: Record<string, unknown>): ModelGraph {
  const text = isJsonObject(config.text_config) ? { ...config, ...config.text_config } : config;
  const size = (...keys: string[]) => {
    const found = keys.map((key) => text[key]).find((value) => Number.isInteger(value) && Number(value) > 1);
    if (found !== undefined) return Number(found);
    throw new InputError(`${CONFIG_FILE} of ${files.name} has no usable ${keys[0]}. Add it.`);
  };
  return {
    weights: [],
    ops: [],
    hidden: -1,
    head: -1,
    ...(namesClassifier(config) && { hasValueHead: true }),
    vocabSize: size("vocab_size"),
    contextLength: size("max_position_embeddings", "n_positions"),
  };
}

/** Whether a graph has only sizes. */
export function isOutline({ ops }: ModelGraph): boolean {
  return ops.length === 0;
}

/** An adapter on an outline, which says only where it comes from. */
export function outlineAdapter(origin: AdapterOrigin, hasValueHead: boolean): AdapterSource {
  const refuse = () => Promise.reject(new Error("The weights of this adapter are with its backend."));
  const head = hasValueHead ? { valueHead: -1 } : {};
  return { origin, weights: [], layers: [], ...head, openWeights: refuse, write: refuse };
}
