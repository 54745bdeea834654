import type { Quantization } from "../../contracts/backend.js";
import type { AdapterSource, ModelSource } from "../../contracts/model.js";
import { InputError } from "../../errors.js";
import type { AdapterFiles } from "../folder.js";
import type { ModelGraph, WeightSpec } from "../graph.js";
import { ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE } from "../layout.js";
import { isOutline, outlineAdapter } from "../outline.js";
import { openWeightFiles } from "../weights/files.js";
import { isFloatFormat, SafetensorsFile } from "../weights/safetensors.js";
import { formsOf, tensorNames, tensorShape } from "../weights/stored-form.js";
import { LoraAdapter, QUANTIZE_KEY } from "./adapter.js";
import { type AdapterConfig, endsInOneOf, isTargeted, type LoraSettings } from "./config.js";
import { type LinearModule, linearModules, loraTensorName } from "./modules.js";
import { namingModules } from "./targets.js";

const PICKLED_WEIGHTS_FILE = "adapter_model.bin";

/** Opens the adapter in a PEFT folder. Its config, its tensors and its base must agree on every layer. */
export async function openSavedAdapter(
  files: AdapterFiles,
  { settings, hasValueHead }: AdapterConfig,
  base: ModelSource,
): Promise<AdapterSource> {
  if (base.graph.hasValueHead && !hasValueHead) {
    throw new InputError(
      `${files.name} is an adapter for a language model, but ${base.files.name} is a sequence classifier.`,
    );
  }
  const origin = { rank: settings.r, files };
  if (isOutline(base.graph)) return outlineAdapter(origin, hasValueHead);
  const path = await findTensors(files);
  const file = await SafetensorsFile.open(path);
  await file.close();

  const modules = adaptedModules(file, settings, base.graph);
  const adapter = new LoraAdapter({
    base,
    origin,
    settings: settings.target_modules ? settings : namingModules(settings, modules, base.graph),
    modules,
    hasValueHead,
    quantize: quantizationOf(file),
    openWeights: (weights) => openWeightFiles(files.name, [path], weights),
  });
  const expected = adapter.tensors.flatMap((tensor) => {
    const [form] = formsOf(tensor);
    return tensorNames(tensor, form).map((name) => ({ name, shape: tensorShape(tensor, form) }));
  });
  refuseStrayTensors(file, expected, files.name, base.files.name);
  for (const tensor of expected) checkTensor(file, tensor, files.name, base.files.name);
  if (modules.length === 0) {
    throw new InputError(`${files.name} adapts no layer of ${base.files.name}. Check its target_modules.`);
  }
  return adapter;
}

function adaptedModules(file: SafetensorsFile, settings: LoraSettings, graph: ModelGraph): LinearModule[] {
  const parameters = settings.target_parameters ?? [];
  const hasTensor = (module: LinearModule) =>
    file.tensors.has(loraTensorName(module, "A", []).replace("*", "0"));
  // Before transformers 5, each expert was a module, and had tensors of its own.
  const separate = linearModules(graph, { perExpert: true });
  const isSeparate = separate.some((module) => module.name.includes("*") && hasTensor(module));
  return (isSeparate ? separate : linearModules(graph)).filter((module) => {
    if (module.isParameter) return endsInOneOf(module.name, parameters);
    if (endsInOneOf(`${module.name}.weight`, parameters)) return true;
    const targeted = isTargeted(settings, module.name.replace("*", "0"));
    // Whether `all-linear` takes in a router depends on the release of transformers.
    return targeted === undefined || (targeted && module.auxiliary) ? hasTensor(module) : targeted;
  });
}

async function findTensors(files: AdapterFiles): Promise<string> {
  if (files.has(ADAPTER_WEIGHTS_FILE)) return files.localPath(ADAPTER_WEIGHTS_FILE);
  const advice = files.has(PICKLED_WEIGHTS_FILE)
    ? `Its ${PICKLED_WEIGHTS_FILE} is a pickle, which is not read: load it with peft, and save it again.`
    : "Copy or save the adapter again.";
  throw new InputError(`${files.name} has no ${ADAPTER_WEIGHTS_FILE}. ${advice}`);
}

function quantizationOf({ metadata, path }: SafetensorsFile): Quantization | undefined {
  const form: string | undefined = metadata[QUANTIZE_KEY];
  if (form === undefined || form === "nf4") return form;
  throw new InputError(`${path} was trained on a base in the form "${form}", which this version lacks.`);
}

function refuseStrayTensors(
  file: SafetensorsFile,
  weights: readonly WeightSpec[],
  adapterName: string,
  baseName: string,
): void {
  const expected = new Set(weights.map(({ name }) => name));
  const stray = [...file.tensors.keys()].find((name) => !expected.has(name));
  if (stray === undefined) return;
  throw new InputError(
    `${adapterName} has the tensor "${stray}", which is not LoRA on a linear layer of ${baseName} that its ` +
      `${ADAPTER_CONFIG_FILE} targets. Check the base. An adapter that changes the embedding or the head ` +
      "must first be merged, with peft's merge_and_unload().",
  );
}

function checkTensor(file: SafetensorsFile, weight: WeightSpec, adapterName: string, baseName: string): void {
  const { name, shape } = weight;
  const tensor = file.tensors.get(name);
  const source = `its ${ADAPTER_CONFIG_FILE} and the base ${baseName}`;
  if (!tensor) {
    throw new InputError(
      `${adapterName} lacks the tensor "${name}", which ${source} call for. Check the base.`,
    );
  }
  if (!isFloatFormat(tensor.dtype)) {
    throw new InputError(`${adapterName} stores "${name}" as ${tensor.dtype}. Save it as F32, F16 or BF16.`);
  }
  if (tensor.shape.join() === shape.join()) return;
  if (!name.includes(".lora_") && tensor.shape[0] > 1) {
    throw new InputError(
      `${adapterName} is a classifier with ${tensor.shape[0]} labels. A reward or a value is one number, ` +
        "so use one with num_labels 1.",
    );
  }
  throw new InputError(
    `${adapterName} has "${name}" in the shape [${tensor.shape.join(", ")}], but ${source} call for ` +
      `[${shape.join(", ")}]. Check the base, and the rank.`,
  );
}
