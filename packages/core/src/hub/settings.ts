import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { savedHubToken } from "../credentials/in-use.js";
import { InputError } from "../errors.js";

/** Whether `HF_HUB_OFFLINE` forbids connecting. */
export function isOffline(): boolean {
  return /^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE ?? "");
}

/** The Hub's address, or `HF_ENDPOINT`'s. */
export function readEndpoint(): string {
  const endpoint = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  if (!/^https?:\/\/[^@]+$/.test(endpoint) || !URL.canParse(endpoint)) {
    throw new InputError("HF_ENDPOINT must be an http:// or https:// address with no user name or password.");
  }
  return endpoint;
}

/** `HF_TOKEN`, or else the profile's token for this endpoint, or else the one that `hf auth login` stored. */
export async function readToken(
  endpoint: string,
  onWarning?: (text: string) => void,
): Promise<string | undefined> {
  const { HF_TOKEN, HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME } = process.env;
  const saved = HF_TOKEN?.trim() ? undefined : await savedHubToken(endpoint, onWarning);
  if (saved) return saved;
  const home = HF_HOME || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "huggingface");
  const path = HF_TOKEN_PATH || join(home, "token");
  const token = (HF_TOKEN || (await readFile(path, "utf8").catch(() => ""))).trim();
  // Left to `fetch`, the complaint about a bad header would print the token.
  if (/[^!-~]/.test(token)) {
    throw new InputError(
      `${HF_TOKEN ? "HF_TOKEN" : path} holds a character that no token has. Copy it again.`,
    );
  }
  return token || undefined;
}

/** A time limit that a variable gives in seconds. Node's timers fire at once past 2³¹ milliseconds. */
export function milliseconds(variable: string, defaultSeconds: number): number {
  const seconds = Number(process.env[variable]);
  return Math.min(Math.ceil((seconds > 0 ? seconds : defaultSeconds) * 1000), 2 ** 31 - 1);
}
