import type { Quantization } from "../../contracts/backend.js";
import type {
  AdapterOrigin,
  AdapterSource,
  LoraLayer,
  ModelSource,
  WeightReader,
  WeightWriter,
} from "../../contracts/model.js";
import { eachRow } from "../../each-row.js";
import { InputError } from "../../errors.js";
import { type RandomKey, randomKey, uniform } from "../../random.js";
import type { WeightSpec } from "../graph.js";
import { VALUE_HEAD } from "../layout.js";
import { isOutline, outlineAdapter } from "../outline.js";
import { locationOf, writeAdapterFolder } from "../save.js";
import { withGiven } from "../weights/files.js";
import { chunksOf, elementCount } from "../weights/safetensors.js";
import { tensorsToSave } from "../weights/saved-tensors.js";
import { stackOf } from "../weights/stored-form.js";
import { adapterConfigText, type LoraSettings, rankAndScale } from "./config.js";
import {
  type JoinedUp,
  joinUp,
  type LinearModule,
  linearModules,
  loraTensorName,
  moduleName,
  PEFT_PREFIX,
  splitUp,
} from "./modules.js";
import { namingModules } from "./targets.js";

/** The key, in the metadata of an adapter's tensors, for the form of its base. peft does not read those. */
export const QUANTIZE_KEY = "base_quantization";

interface AdapterPlan {
  readonly base: ModelSource;
  readonly origin: AdapterOrigin;
  readonly settings: LoraSettings;
  readonly modules: readonly LinearModule[];
  readonly hasValueHead: boolean;
  readonly quantize?: Quantization;
  /** Opens the tensors of the PEFT file, which are not the adapter's weights where experts are joined. */
  openWeights(tensors: readonly WeightSpec[]): Promise<WeightReader>;
}

/** A LoRA adapter in peft's names and shapes, wherever its values come from. */
export class LoraAdapter implements AdapterSource {
  readonly origin: AdapterOrigin;
  readonly weights: WeightSpec[] = [];
  readonly layers: LoraLayer[] = [];
  readonly valueHead?: number;
  readonly quantize?: Quantization;

  /** What its PEFT file holds. */
  readonly tensors: WeightSpec[] = [];
  private readonly joined: JoinedUp[] = [];

  constructor(private readonly plan: AdapterPlan) {
    const { graph } = plan.base;
    for (const module of plan.modules) this.addModule(module);
    if (plan.hasValueHead) {
      this.valueHead = this.add({
        name: PEFT_PREFIX + VALUE_HEAD,
        shape: [1, graph.ops[graph.hidden].width],
      });
    }
    this.quantize = plan.quantize;
    this.origin = plan.origin;
  }

  // These are bound, so that a copy of an adapter made by spreading it is an adapter too.
  readonly openWeights = async (): Promise<WeightReader> => {
    const reader = await this.plan.openWeights(this.tensors);
    if (this.joined.length === 0) return reader;
    const read = async (weight: WeightSpec) => {
      for (const { tensor, parts } of this.joined) {
        const part = parts.find(({ up }) => up.name === weight.name);
        if (part) return splitUp(await reader.read(tensor), part.up, part.form);
      }
      return reader.read(weight);
    };
    return { read, close: () => reader.close() };
  };

  readonly write = (
    directory: string,
    writer: WeightWriter,
    { quantize }: { quantize?: Quantization } = this,
  ): Promise<void> => {
    const { base, settings, modules, hasValueHead } = this.plan;
    const transposed = modules.some(({ parts, isParameter }) => !isParameter && parts[0].form.transposed);
    const read = (tensor: WeightSpec) => {
      const joined = this.joined.find((candidate) => candidate.tensor === tensor);
      return joined ? readJoined(joined, writer) : writer.read(tensor);
    };
    return writeAdapterFolder(directory, base.files, {
      config: adapterConfigText({ settings, baseName: locationOf(base.files), hasValueHead }, transposed),
      metadata: quantize ? { [QUANTIZE_KEY]: quantize } : {},
      tensors: tensorsToSave(this.tensors, { dtype: "float32", read }),
    });
  };

  /** This adapter with a value head, which starts as the base's if that has one, and otherwise at zeros. */
  withValueHead(): LoraAdapter {
    if (this.plan.hasValueHead) return this;
    return new LoraAdapter({
      ...this.plan,
      hasValueHead: true,
      openWeights: async (tensors) => {
        const head = tensors[this.tensors.length];
        const values = await startingHead(this.plan.base, head);
        return withGiven(await this.plan.openWeights(this.tensors), head, values);
      },
    });
  }

  /** Each expert has an A and a B of its own. */
  private addModule(module: LinearModule): void {
    const { base, settings, modules } = this.plan;
    const { weights } = base.graph;
    const stack = weights[module.parts[0].weight];
    const { experts, outputs, inputs } = stackOf(stack);
    const { rank, scale } = rankAndScale(settings, module.name.replace("*", "0"));
    const [downName, upName] = [loraTensorName(module, "A", modules), loraTensorName(module, "B", modules)];
    const stacked = stack.experts === undefined ? {} : { experts };
    const downShape = [experts * rank, inputs];
    const down = this.add({
      name: downName,
      shape: downShape,
      ...stacked,
      ...(module.isParameter && { stored: [{ name: downName, shape: downShape }] }),
    });
    const shape = [experts * outputs, rank];
    if (!module.isParameter && module.parts.length === 1) {
      const up = this.add({ name: upName, shape, ...stacked });
      this.layers.push({ weight: module.parts[0].weight, down, up, scale });
      return;
    }
    const parts = module.parts.map(({ weight, form }) => {
      const up = {
        name: `${PEFT_PREFIX}${moduleName(weights[weight].name)}.lora_B.weight`,
        shape,
        ...stacked,
      };
      this.layers.push({ weight, down, up: this.weights.push(up) - 1, scale });
      return { up, form };
    });
    const tensor = { name: upName, shape: [parts.length * outputs, rank * experts] };
    this.tensors.push(tensor);
    this.joined.push({ tensor, parts });
  }

  /** Adds a weight that the file holds as it is, and returns its index. */
  private add(weight: WeightSpec): number {
    this.tensors.push(weight);
    return this.weights.push(weight) - 1;
  }
}

async function readJoined({ tensor, parts }: JoinedUp, writer: WeightWriter): Promise<Float32Array> {
  const joined = new Float32Array(elementCount(tensor.shape));
  for (const { up, form } of parts) {
    const own = new Float32Array(elementCount(up.shape));
    let filled = 0;
    for await (const chunk of chunksOf(writer.read(up))) {
      own.set(chunk, filled);
      filled += chunk.length;
    }
    if (filled !== own.length) throw new Error(`The weight "${up.name}" was read short.`);
    joinUp(joined, up, form, own);
  }
  return joined;
}

async function startingHead({ files, graph }: ModelSource, head: WeightSpec): Promise<Float32Array> {
  if (!graph.hasValueHead) return new Float32Array(elementCount(head.shape));
  const reader = await files.openWeights(graph);
  return reader.read(graph.weights[graph.head]).finally(() => reader.close());
}

/** What a new adapter is made from. */
export interface NewAdapterOptions {
  readonly rank: number;
  /** The default is twice the rank. */
  readonly alpha?: number;
  /** Decides the starting values. */
  readonly key: RandomKey;
  readonly quantize?: Quantization;
  /** On a base that has a value head, an adapter always has one. */
  readonly valueHead?: boolean;
}

/**
 * An untrained adapter on every linear layer and expert, but not on the head, routers or a vision tower. It
 * leaves the base's outputs as they are.
 */
export function newAdapter(base: ModelSource, options: NewAdapterOptions): AdapterSource {
  const { rank, alpha = 2 * rank, key, quantize, valueHead } = options;
  if (!Number.isInteger(rank) || rank < 1 || !(alpha > 0)) {
    throw new InputError(`LoRA needs a whole rank and an alpha above 0, not ${rank} and ${alpha}.`);
  }
  if (isOutline(base.graph)) return outlineAdapter({ rank, key }, valueHead === true);
  const modules = linearModules(base.graph).filter(({ auxiliary }) => !auxiliary);
  if (modules.length === 0) throw new InputError(`${base.files.name} has no linear layer to put LoRA on.`);
  const adapter = new LoraAdapter({
    base,
    origin: { rank, key },
    settings: namingModules({ r: rank, lora_alpha: alpha, use_rslora: false }, modules, base.graph),
    modules,
    hasValueHead: false,
    quantize,
    openWeights: async () => ({ read: (weight) => startingValues(weight, key), close: async () => {} }),
  });
  return valueHead || base.graph.hasValueHead ? adapter.withValueHead() : adapter;
}

/** As in peft: B is zero, and A is Kaiming-uniform with a slope of √5, which comes to ±1/√inputs. */
async function startingValues({ name, shape }: WeightSpec, key: RandomKey): Promise<Float32Array> {
  const values = new Float32Array(elementCount(shape));
  if (name.endsWith(".lora_B.weight")) return values;
  const stream = randomKey(key, name);
  const [rows, inputs] = shape;
  const bound = 1 / Math.sqrt(inputs);
  await eachRow(rows, (row) => {
    for (let at = row * inputs; at < (row + 1) * inputs; at++)
      values[at] = bound * (2 * uniform(stream, at) - 1);
  });
  return values;
}
