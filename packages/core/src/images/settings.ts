import { z } from "zod";
import type { VisionSettings } from "../contracts/images.js";
import type { ModelFiles } from "../contracts/model.js";
import { InputError } from "../errors.js";
import { IMAGE_PROCESSOR_FILE, PROCESSOR_FILE, readJsonObject } from "../model/layout.js";
import type { PatchFormat } from "./sequence-image.js";

/** How a model's files say to prepare an image. */
export interface ProcessorSettings {
  /** An image is scaled until its area lies between these. */
  readonly minPixels: number;
  readonly maxPixels: number;
  readonly format: PatchFormat;
}

const BICUBIC = 3;
const area = z.number().positive().nullish();
const perChannel = (value: z.ZodNumber) =>
  z.union([value.transform((it) => [it, it, it]), z.array(value).length(3)]).nullish();
const schema = z.object({
  size: z.object({ shortest_edge: area, longest_edge: area }).nullish(),
  min_pixels: area,
  max_pixels: area,
  patch_size: z.int().nullish(),
  merge_size: z.int().nullish(),
  temporal_patch_size: z.int().nullish(),
  image_mean: perChannel(z.number()),
  image_std: perChannel(z.number().positive()),
  rescale_factor: z.number().positive().nullish(),
  do_rescale: z.boolean().nullish(),
  do_normalize: z.boolean().nullish(),
  resample: z.literal(BICUBIC, "only bicubic scaling (3) is supported").nullish(),
});

/** Reads the image processor's settings, in the layouts of `transformers` 4 and 5. */
export async function readProcessorSettings(
  files: ModelFiles,
  vision: VisionSettings,
): Promise<ProcessorSettings> {
  const nested = (await readJsonObject(files, PROCESSOR_FILE))?.image_processor;
  const json = nested ?? (await readJsonObject(files, IMAGE_PROCESSOR_FILE));
  const fault = (problem: string) =>
    new InputError(
      `${nested ? PROCESSOR_FILE : IMAGE_PROCESSOR_FILE} of ${files.name} cannot be used (${problem}).`,
    );
  const { data: given, error } = schema.safeParse(json ?? {});
  if (error) throw fault(`${error.issues[0].path.join(".")}: ${error.issues[0].message}`);
  const { patchSize, mergeSize, temporalPatchSize, channels } = vision;
  if (channels !== 3) throw new InputError(`${files.name} takes images of ${channels} channels, not RGB.`);
  const sizes = [
    ["patch_size", patchSize],
    ["merge_size", mergeSize],
    ["temporal_patch_size", temporalPatchSize],
  ] as const;
  for (const [key, own] of sizes) {
    if ((given[key] ?? own) !== own) throw fault(`${key} is ${given[key]}, but the model's is ${own}`);
  }

  const usual = vision.processorDefaults?.[json ? "unstated" : "withoutFile"];
  const needed = <Value>(key: string, value: Value | undefined): Value => {
    if (value === undefined) throw fault(json ? `${key} is missing` : "there is no such file");
    return value;
  };
  const unit = given.do_rescale === false ? 1 : 1 / (given.rescale_factor ?? 1 / 255);
  const inBytes = (key: "mean" | "std", neutral: number) => {
    const values =
      given.do_normalize === false ? [neutral, neutral, neutral] : (given[`image_${key}`] ?? usual?.[key]);
    return needed(`image_${key}`, values).map((value) => Math.fround(Math.fround(value) * unit));
  };
  const [mean, std] = [inBytes("mean", 0), inBytes("std", 1)];
  if (![...mean, ...std].every(Number.isFinite) || std.includes(0)) {
    throw fault("image_mean, image_std and rescale_factor give no finite pixels");
  }
  return {
    minPixels: needed("min_pixels", given.min_pixels ?? given.size?.shortest_edge ?? usual?.minPixels),
    maxPixels: needed("max_pixels", given.max_pixels ?? given.size?.longest_edge ?? usual?.maxPixels),
    format: { patchSize, mergeSize, temporalPatchSize, mean, std },
  };
}
