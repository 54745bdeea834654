import type { ModelGraph, StoredForm, WeightSpec } from "../graph.js";
import { formsOf, isPerExpert, joinedRow, stackOf } from "../weights/stored-form.js";

/** peft wraps a model twice, and its tensors' names show it. */
export const PEFT_PREFIX = "base_model.model.";

/** The ops that multiply by their first weight, and that add LoRA to the product. */
const LINEAR_OPS: readonly string[] = ["linear", "headLinear", "expertLinear"];

/** What peft puts one A and one B on: a linear layer, or all of a layer's experts for one projection. */
export interface LinearModule {
  /**
   * As transformers names it: `model.layers.0.mlp.up_proj`, or `model.layers.0.mlp.experts.gate_up_proj`. With
   * a `*`, each expert is a layer of its own, as in transformers 4.
   */
  readonly name: string;
  /** True for a bare parameter, which peft finds through `target_parameters`. */
  readonly isParameter: boolean;
  /** A router, or a layer of a vision tower. */
  readonly auxiliary: boolean;
  /** The graph's weights that it joins, by index. They share its A. */
  readonly parts: readonly { readonly weight: number; readonly form: StoredForm }[];
}

/** Every linear layer of a graph but the head, in the order of their weights. */
export function linearModules(graph: ModelGraph, { perExpert = false } = {}): LinearModule[] {
  const multiplied = graph.ops.filter((op) => LINEAR_OPS.includes(op.kind));
  const linear = new Set(multiplied.map((op) => op.weights[0]));
  const modules = new Map<string, LinearModule>();
  for (const [weight, spec] of graph.weights.entries()) {
    const forms = formsOf(spec);
    const form = forms.find((candidate) => isPerExpert(candidate) === perExpert) ?? forms[0];
    // To peft, a convolution is not a linear layer.
    if (!linear.has(weight) || weight === graph.head || form.shape) continue;
    const name = moduleName(form.name);
    modules.set(name, {
      name,
      isParameter: spec.experts !== undefined && !isPerExpert(form),
      auxiliary: spec.auxiliary === true,
      parts: [...(modules.get(name)?.parts ?? []), { weight, form }],
    });
  }
  return [...modules.values()];
}

/** The module that a tensor is the weight of. */
export function moduleName(tensorName: string): string {
  return tensorName.replace(/\.weight$/, "");
}

/** The name that peft stores a module's A or B under, when the adapter is on the modules of `all`. */
export function loraTensorName(
  module: LinearModule,
  matrix: "A" | "B",
  all: readonly LinearModule[],
): string {
  const ownerOf = ({ name }: LinearModule) => name.slice(0, name.lastIndexOf("."));
  if (!module.isParameter) return `${PEFT_PREFIX}${module.name}.lora_${matrix}.weight`;
  // peft wraps a parameter's owner once for each of its parameters, so the first ends up innermost.
  const later = all.slice(all.indexOf(module) + 1);
  const wrappers = later.filter((other) => other.isParameter && ownerOf(other) === ownerOf(module));
  return `${PEFT_PREFIX}${ownerOf(module)}${".base_layer".repeat(wrappers.length)}.lora_${matrix}.weight`;
}

/** A tensor of a PEFT file that holds the B of several experts, or of several parts, or both. */
export interface JoinedUp {
  /** `[outputs of all parts, rank * experts]`, with the expert changing fastest. */
  readonly tensor: WeightSpec;
  /** Each part's own B, `[experts * outputs, rank]`. */
  readonly parts: readonly { readonly up: WeightSpec; readonly form: StoredForm }[];
}

/** One part's B, out of peft's tensor. */
export function splitUp(joined: Float32Array, up: WeightSpec, form: StoredForm): Float32Array {
  const own = new Float32Array(up.shape[0] * up.shape[1]);
  forEachPlace(up, form, (inOwn, inJoined) => {
    own[inOwn] = joined[inJoined];
  });
  return own;
}

/** Puts one part's B into peft's tensor. */
export function joinUp(joined: Float32Array, up: WeightSpec, form: StoredForm, own: Float32Array): void {
  forEachPlace(up, form, (inOwn, inJoined) => {
    joined[inJoined] = own[inOwn];
  });
}

function forEachPlace(up: WeightSpec, form: StoredForm, visit: (own: number, joined: number) => void): void {
  const { experts, outputs, inputs: rank } = stackOf(up);
  for (let expert = 0, own = 0; expert < experts; expert++) {
    for (let row = 0; row < outputs; row++) {
      const first = joinedRow(form, outputs, row) * rank;
      for (let k = 0; k < rank; k++) visit(own++, (first + k) * experts + expert);
    }
  }
}
