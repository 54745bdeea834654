import { z } from "zod";

/** `.default()` and `.optional()` wrap a schema, so what was said of it may lie further in. */
function metaValue(schema: z.ZodType, name: string): unknown {
  const value = schema.meta()?.[name];
  if (value !== undefined) return value;
  const wraps = schema instanceof z.ZodDefault || schema instanceof z.ZodOptional;
  return wraps ? metaValue(schema.unwrap() as z.ZodType, name) : undefined;
}

/** Text that `.meta()` gives an option. */
export function metaOf(schema: z.ZodType, name: string): string | undefined {
  const value = metaValue(schema, name);
  return typeof value === "string" ? value : undefined;
}

/** Whether `.meta()` marks an option so. */
export function isMarked(schema: z.ZodType, mark: "selects" | "secret" | "mayChange" | "inputPath"): boolean {
  return metaValue(schema, mark) === true;
}

/** The schema of a list's items, if the option is or may be a list. */
export function itemsOf(schema: z.core.$ZodType): z.ZodType | undefined {
  if (schema instanceof z.ZodArray) return schema.element as z.ZodType;
  if (schema instanceof z.ZodDefault || schema instanceof z.ZodOptional) return itemsOf(schema.unwrap());
  if (schema instanceof z.ZodPipe)
    return itemsOf(schema.in) ?? (schema.in instanceof z.ZodTransform ? itemsOf(schema.out) : undefined);
  return schema instanceof z.ZodUnion ? schema.options.map(itemsOf).find(Boolean) : undefined;
}
