import { z } from "zod";
import { utf16Decoder } from "../data/text.js";
import { InputError } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";

const FORMAT_VERSION = 1;

/** Keys are longer than this, or start in a known way, so one that is typed in a name's place is refused. */
export const PROFILE_NAME = /^(?!hf_|sk-|tml-)[A-Za-z0-9][\w.-]{0,31}$/;
/** What `PROFILE_NAME` asks for. */
export const PROFILE_NAME_DEMAND =
  "must be up to 32 letters, digits, dots, - and _, and not a token or a key";

/** A token or a key. Left to `fetch`, the complaint about a bad header would print it. */
export const SECRET = /^[!-~]+$/;

/** An address to send a secret to. */
export function serverUrl() {
  const error = "must be an http:// or https:// address with no user name or password";
  const isPlain = (text: string) => /^https?:\/\/[^@\s/]+([/?]\S*)?$/i.test(text) && URL.canParse(text);
  return z.string({ error }).refine(isPlain, { error });
}

const secret = z.string().trim().regex(SECRET, { error: "must be one word of plain ASCII" });
const profileSchema = z.strictObject({
  hub: z.strictObject({ endpoint: serverUrl(), token: secret, user: z.string().optional() }).optional(),
  backends: z.record(z.string(), z.strictObject({ url: serverUrl(), key: secret.optional() })).optional(),
});
const fileSchema = z.strictObject({
  formatVersion: z.literal(FORMAT_VERSION, { error: `must be ${FORMAT_VERSION}` }),
  active: z.string().nullish(),
  profiles: z.record(z.string().regex(PROFILE_NAME), profileSchema),
});

/** One set of credentials. Each secret is kept with the only address that it may be sent to. */
export type Profile = z.output<typeof profileSchema>;

/** What the credentials file holds. */
export interface Credentials {
  active?: string;
  readonly profiles: Map<string, Profile>;
}

/** The file's content. */
export function formatCredentials({ active, profiles }: Credentials): Buffer {
  const stored = { formatVersion: FORMAT_VERSION, active, profiles: Object.fromEntries(profiles) };
  return Buffer.from(`${JSON.stringify(stored, null, 2)}\n`);
}

/** Reads the file's content. Its errors quote none of it and have no cause, since a parser's would. */
export async function parseCredentials(bytes: Buffer, path: string): Promise<Credentials> {
  const damaged = (fault: string) =>
    new InputError(`${path} is damaged: ${fault}. Mend it, or remove it and log in again.`);
  // Unlike JSON.parse, it refuses a repeated name, whose first entry the next write would drop.
  const { parse } = await import("lossless-json");
  let text = "";
  let value: unknown;
  try {
    text = (utf16Decoder(bytes) ?? new TextDecoder("utf-8", { fatal: true })).decode(bytes);
    if (text.trim() === "") return { profiles: new Map() };
    value = parse(text, null, Number);
  } catch (error) {
    const position = Number(/at position (\d+)$/.exec(String(error))?.[1] ?? 0);
    const fault = /^\w+: Duplicate key/.test(String(error)) ? "repeats a name" : "is not JSON";
    throw damaged(text ? `line ${text.slice(0, position).split("\n").length} ${fault}` : "it is not UTF-8");
  }
  refuseNewerFormat(value, path, FORMAT_VERSION);
  const result = fileSchema.safeParse(value);
  if (!result.success) throw damaged(describeIssue(result.error.issues[0]));
  const profiles = new Map(Object.entries(result.data.profiles));
  const { active } = result.data;
  if (active && !profiles.has(active)) throw damaged("active names none of its profiles");
  return { active: active || undefined, profiles };
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const place = issue.path.map((part) => (PROFILE_NAME.test(String(part)) ? part : "?")).join(".") || "it";
  if (issue.code === "invalid_key") return `a profile's name ${PROFILE_NAME_DEMAND}`;
  if (issue.code === "unrecognized_keys") return `${place} has an unknown field`;
  if (issue.code !== "invalid_type") return `${place} ${issue.message}`;
  return `${place} must be ${issue.expected === "string" ? "text" : "an object"}`;
}
