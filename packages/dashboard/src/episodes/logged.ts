import { z } from "zod";
import { parseJsonObject } from "../../../core/src/index.js";

const optional = <Schema extends z.ZodType>(schema: Schema) => schema.optional().catch(undefined);
const score = z.union([z.number(), z.record(z.string(), z.number())]).nullable();
const fields = z.record(z.string(), z.unknown());

const episodeLine = z.object({
  taskId: z.string(),
  sample: z.number(),
  group: optional(z.number()),
  groupSize: optional(z.number()),
  metadata: optional(fields),
  messages: z.array(z.unknown()).catch([]),
  reward: z.number().nullable().catch(null),
  rewards: z.record(z.string(), score.catch(null)).catch({}),
  roleRewards: score.catch(null),
  advantage: score.catch(null),
  info: fields.catch({}),
  toolUses: optional(z.array(z.object({ id: z.string(), failed: z.boolean() }))),
  responseTokens: optional(z.number()),
  turns: optional(z.number()),
  truncated: optional(z.boolean()),
  hitTokenLimit: optional(z.boolean()),
  dropped: optional(z.string()),
  error: optional(z.string()),
});

// An array schema would copy each of a group's million entries.
const listOf = <Item>(fits: (item: unknown) => boolean) =>
  z.custom<Item[]>((value) => Array.isArray(value) && value.every(fits));
const numbersOrNulls = optional(listOf<number | null>((item) => item === null || typeof item === "number"));

const size = z.number().int().positive();
const image = z.object({
  start: z.number().int().nonnegative(),
  length: size,
  width: size,
  height: size,
  url: z.string(),
});

const sequence = z
  .object({
    role: optional(z.string()),
    tokens: listOf<number>(Number.isInteger),
    promptMask: listOf<boolean>((item) => typeof item === "boolean"),
    images: optional(z.array(image)),
    logprobs: numbersOrNulls,
    advantages: numbersOrNulls,
    weightVersions: numbersOrNulls,
  })
  .refine(({ tokens, promptMask }) => tokens.length === promptMask.length)
  // Images are in order, and hide no loss token. A cut sequence may end within its last.
  .refine(({ images = [], promptMask }) =>
    images.every(
      ({ start, length }, i) =>
        start + length <= (images[i + 1]?.start ?? Infinity) &&
        !promptMask.slice(start, start + length).includes(false),
    ),
  );
const withSequences = z.object({ sequences: z.array(sequence).default([]) });

/** An episode's line, but for its sequences. A field that is damaged reads as absent. */
export type LoggedEpisode = z.infer<typeof episodeLine>;

/** A sequence in an episode's line. `logprobs` and `advantages` have an entry for each loss token. */
export type LoggedSequence = z.infer<typeof sequence>;

/** Quotes are escaped within strings, so this can only be a key. */
const SEQUENCES_KEY = Buffer.from(',"sequences":[');

/** Reads a line, or gives undefined if it is damaged. The sequences, which are most of it, are skipped. */
export function parseEpisode(bytes: Buffer | undefined): LoggedEpisode | undefined {
  if (!bytes) return undefined;
  const endsInSequences = /(\}\]|\[\])\}$/.test(bytes.toString("latin1", Math.max(0, bytes.length - 3)));
  const cut = endsInSequences ? bytes.indexOf(SEQUENCES_KEY) : -1;
  // If `info` has a key of that name, what comes before it is not whole, and all of the line is parsed.
  const head = cut < 0 ? undefined : parseJsonObject(`${bytes.toString("utf8", 0, cut)}}`);
  return episodeLine.safeParse(head ?? parseJsonObject(bytes.toString())).data;
}

/** A line's sequences, or undefined if they are damaged. */
export function parseSequences(bytes: Buffer | undefined): LoggedSequence[] | undefined {
  return bytes && withSequences.safeParse(parseJsonObject(bytes.toString())).data?.sequences;
}
