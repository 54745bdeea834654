import { z } from "zod";
import { InputError } from "../../errors.js";
import { isJsonObject } from "../../json-text.js";

/** How a model's files code some of its matrices. They are decoded as they load. */
export type StoredQuantization =
  | { readonly format: "mxfp4" }
  | { readonly format: "fp8"; readonly block: readonly [number, number] }
  /** A size of infinity stands for one scale in each row. */
  | { readonly format: "int4"; readonly groupSizes: readonly number[] };

const side = z.int().positive();

const int4Group = z.object({
  format: z.literal("pack-quantized").nullish(),
  weights: z
    .object({
      num_bits: z.literal(4),
      type: z.literal("int").optional(),
      symmetric: z.literal(true).optional(),
      strategy: z.enum(["group", "channel"]).nullish(),
      group_size: z.union([side, z.literal(-1)]).nullish(),
      // The other orders shuffle which group a column is in.
      actorder: z.literal([false, "weight", "static"]).nullish(),
    })
    .transform(({ group_size }) => (group_size && group_size > 0 ? group_size : Number.POSITIVE_INFINITY)),
});

const schema = z.discriminatedUnion("quant_method", [
  z.object({ quant_method: z.literal("mxfp4") }),
  z.object({ quant_method: z.literal("fp8"), weight_block_size: z.tuple([side, side]) }),
  z.object({
    quant_method: z.literal("compressed-tensors"),
    format: z.literal("pack-quantized"),
    config_groups: z.record(z.string(), int4Group),
    // A rotated or sparse model would decode without complaint, to other weights.
    transform_config: z.strictObject({}).nullish(),
    sparsity_config: z.object({ format: z.literal("dense").optional() }).nullish(),
  }),
]);

/** What a config says of its quantization, if anything. `where` names the file, for a refusal. */
export function readQuantization(
  config: Record<string, unknown>,
  where: string,
): StoredQuantization | undefined {
  const { quantization_config: own, text_config: text } = config;
  const settings = own ?? (isJsonObject(text) ? text.quantization_config : undefined);
  if (!settings) return undefined;
  const parsed = schema.safeParse(settings);
  if (!parsed.success) {
    const { path } = parsed.error.issues[0];
    const value = path.reduce<unknown>((outer, key) => Object(outer)[key], settings);
    throw new InputError(
      `${where} has ${["quantization_config", ...path].join(".")}: ${JSON.stringify(value ?? null)}, and ` +
        "such quantized weights are not supported. Only MXFP4, FP8 in blocks, and the packed symmetric INT4 " +
        "of compressed-tensors are read. Use the full model.",
    );
  }
  const { data } = parsed;
  if (data.quant_method === "mxfp4") return { format: "mxfp4" };
  if (data.quant_method === "fp8") return { format: "fp8", block: data.weight_block_size };
  return { format: "int4", groupSizes: Object.values(data.config_groups).map(({ weights }) => weights) };
}

/** The config of the same model, once its weights are decoded. */
export function withoutQuantization(config: Record<string, unknown>): Record<string, unknown> {
  const { quantization_config: _, ...rest } = config;
  const { text_config: text } = rest;
  return isJsonObject(text) ? { ...rest, text_config: withoutQuantization(text) } : rest;
}
