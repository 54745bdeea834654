import type { ModelSource } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { isJsonObject } from "../json-text.js";
import type { ModelGraph } from "./graph.js";
import { CLASSIFIER_SUFFIX, CONFIG_FILE, namesClassifier, readJsonObject, VALUE_HEAD } from "./layout.js";
import { LoraAdapter } from "./lora/adapter.js";
import { withGiven } from "./weights/files.js";

/** The graph that a config calls for: the language model's own, or a sequence classifier's. */
export function withConfiguredHead(graph: ModelGraph, config: Record<string, unknown>): ModelGraph {
  if (!namesClassifier(config)) return graph;
  const { id2label, num_labels } = config;
  // transformers leaves its default, of two labels, out of the file.
  const labels = isJsonObject(id2label) ? Object.keys(id2label).length : (num_labels ?? 2);
  if (labels !== 1) {
    throw new InputError(
      `it is a classifier with ${JSON.stringify(labels)} labels. A reward or a value is one number, so use one with ` +
        "num_labels 1.",
    );
  }
  return valueGraph(graph);
}

/** The old head's weight goes, unless an op shares it. */
function valueGraph(graph: ModelGraph): ModelGraph {
  const isTied = graph.ops.some((op) => op.weights.includes(graph.head));
  const kept = isTied ? graph.weights : graph.weights.toSpliced(graph.head, 1);
  const moved = (index: number) => (isTied || index < graph.head ? index : index - 1);
  const movedOps = (ops: ModelGraph["ops"]) => ops.map((op) => ({ ...op, weights: op.weights.map(moved) }));
  return {
    ...graph,
    ...(graph.vision && { vision: { ...graph.vision, ops: movedOps(graph.vision.ops) } }),
    weights: [...kept, { name: VALUE_HEAD, shape: [1, graph.ops[graph.hidden].width] }],
    ops: movedOps(graph.ops),
    head: kept.length,
    hasValueHead: true,
  };
}

/**
 * A model that gives a value at each token, and saves as a sequence classifier. A classifier keeps its head,
 * and a language model gets one of zeros. If the source has an adapter, the head is the adapter's.
 */
export function withValueHead(source: ModelSource): ModelSource {
  const { files, adapter } = source;
  if (givesValues(source)) return source;
  if (adapter instanceof LoraAdapter) return { ...source, adapter: adapter.withValueHead() };
  if (adapter) throw new Error("Only an adapter that Espalier made or opened can be given a value head.");
  const graph = valueGraph(source.graph);
  const head = graph.weights[graph.head];
  return {
    graph,
    files: {
      name: files.name,
      location: files.location,
      readText: (file) => files.readText(file),
      openWeights: async () =>
        withGiven(await files.openWeights(source.graph), head, new Float32Array(head.shape[1])),
    },
  };
}

function givesValues({ graph, adapter }: ModelSource): boolean {
  return graph.hasValueHead === true || adapter?.valueHead !== undefined;
}

/** Refuses a sequence classifier. `given` is how the user named it, such as `--ckpt out/critic`. */
export function requireLanguageModel(source: ModelSource, given: string): void {
  if (!givesValues(source)) return;
  throw new InputError(
    `${given} is a sequence classifier: it scores text, and predicts no tokens. Give a language model. ` +
      "A classifier can be the --reward-ckpt or the --critic-ckpt.",
  );
}

/** Refuses a language model. `given` is how the user named it. */
export function requireClassifier(source: ModelSource, given: string): void {
  if (givesValues(source)) return;
  throw new InputError(
    `${given} is not a sequence classifier, so it gives no score. Give a model whose ${CONFIG_FILE} ` +
      `names a ...${CLASSIFIER_SUFFIX} architecture with one label, or a SEQ_CLS adapter.`,
  );
}

/**
 * Cuts a sequence after the token whose value is its score. As in transformers, that is the last one that is
 * not the config's `pad_token_id`, or the first if all are.
 */
export async function readPooling({ files }: ModelSource): Promise<(tokens: readonly number[]) => number[]> {
  const padId = (await readJsonObject(files, CONFIG_FILE))?.pad_token_id;
  return (tokens) => tokens.slice(0, Math.max(1, tokens.findLastIndex((token) => token !== padId) + 1));
}
