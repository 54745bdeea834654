import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";

/** What stands in for a secret. */
export const HIDDEN = "[hidden]";
const SECRET_NAME =
  /(api|access|private)[-_]?key|(^|[-_])key$|token$|secret|passw|passphrase|credential|authorization|^auth$|cookie/i;
const SECRET_VALUE = /^(sk-|hf_|gh[pousr]_|Bearer |Basic )\S{8}/;
/** Objects in which any value may be a secret, whatever its name. */
const PRIVATE_SECTION = /^(headers|env|docker_?env)$/i;

const URL_IN_TEXT = /\b[a-z][a-z0-9+.-]{0,30}:\/\/[^\s"']+/gi;
const URL_WITHOUT_SCHEME = /^(\S+@)?(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?\/\S*$/;
/** It can hold no key, and a message needs it to say which server is meant. */
const PLAIN_ADDRESS = /^(https?:\/\/[\w.-]+(:\d+)?|[\w.-]+:\d{1,5})(\/[a-z]{0,5})?$/;
/** Hosted tool servers often put the key in the path. */
const KEY_IN_PATH = /(?<=[^/]\/)(?=[\w=-]*\d)(?=[\w=-]*[a-z])[\w=-]{24,}(?=[/?#]|$)/gi;
const VALUE = String.raw`("[^"]*"|'[^']*'|(?:(?:Bearer|Basic) )?[^\s"']+)`;
/** `NAME=value`, `--name value` and `Name: value`, as commands and headers have them. */
const NAMED_VALUES = [
  String.raw`([\w-]+)(=)`,
  String.raw`(--[\w-]+)( +)(?!-)`,
  String.raw`([\w-]+)(: *)(?!//)`,
].map((start) => new RegExp(String.raw`(?<![\w-])${start}(?=${VALUE})`, "g"));
const KEY_IN_TEXT = /\b(?:sk-|hf_|gh[pousr]_)[\w-]{8,}|(?<=\bBearer )[\w.~+/=-]{8,}/g;

/** Is told of a secret, and returns what to show in its place. */
type Found = (secret: string) => string;

/** The secrets that this process has taken from a profile. No option or variable shows them. */
const remembered = new Set<string>();

/** Has a secret hidden from now on wherever those of the environment are, and returns it. */
export function rememberSecret(secret: string): string {
  // A very short one would match ordinary words.
  if (secret.length >= 8) remembered.add(secret);
  return secret;
}

/** Text without the secrets that `rememberSecret` was given. */
export function hideRemembered(text: string): string {
  return [...remembered].reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), text);
}

/** Whether the name of an option, flag, variable or header says that its value is a secret. */
export function isSecretName(name: string): boolean {
  return SECRET_NAME.test(name);
}

/**
 * A copy of some options that is safe to store. Plugins define their own options, so a secret is told by its
 * name or its look. URLs lose their credentials and query, and commands and headers their keys.
 */
export function withoutSecrets(options: Readonly<Record<string, unknown>>): Record<string, unknown> {
  const scrub = secretScrubber({});
  return JSON.parse(
    JSON.stringify(options, (key, value) => {
      const shown = hide(key, value, () => HIDDEN);
      return typeof shown === "string" ? scrub(shown) : shown;
    }),
  );
}

/**
 * Returns a function that hides the secrets of these options in text, such as an error that quotes a key.
 * All the text in `known` is secret.
 */
export function secretScrubber(options: object, known?: unknown): (text: string) => string {
  const secrets = [...textsIn(known), ...environmentSecrets(), ...remembered].filter(
    (text) => !PLAIN_ADDRESS.test(text),
  );
  const found: Found = (secret) => {
    secrets.push(secret, secret.replace(/^["']|["']$|^(Bearer|Basic) /g, ""));
    return HIDDEN;
  };
  JSON.stringify([options, known], (key, value) => {
    const shown = hide(key, value, found);
    if (typeof value === "string" && shown !== value && !/\s/.test(value)) secrets.push(value);
    return shown;
  });
  // A very short one would match ordinary words.
  const longestFirst = secrets.filter(({ length }) => length >= 6).sort((a, b) => b.length - a.length);
  return (text) => longestFirst.reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), text);
}

/** A project's config can put a variable's value into any option. A file's path is no secret itself. */
function environmentSecrets(): string[] {
  return Object.entries(process.env).flatMap(([name, value = ""]) =>
    isSecretName(name) && value.length >= 8 && !(isAbsolute(value) && existsSync(value)) ? value : [],
  );
}

function hide(key: string, value: unknown, found: Found): unknown {
  if (typeof value === "bigint") return String(value);
  if (value === undefined || value === null || typeof value === "boolean") return value;
  const hidden = (secret: unknown) => {
    for (const text of textsIn(secret)) found(text);
    return HIDDEN;
  };
  // A plugin may itself be called something like "password-game": its options are judged one by one.
  const isSection = typeof value === "object" && !Array.isArray(value) && !/credential|^auth$/i.test(key);
  if (SECRET_NAME.test(key) && !isSection) return hidden(value);
  if (isSection && PRIVATE_SECTION.test(key)) {
    return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, hidden(each)]));
  }
  if (typeof value !== "string") return value;
  if (SECRET_VALUE.test(value)) return found(value);
  if (URL_WITHOUT_SCHEME.test(value) && /url/i.test(key)) return hideInUrl(value, found);
  const withoutUrls = value.replace(URL_IN_TEXT, (url) => hideInUrl(url, found));
  return NAMED_VALUES.reduce((text, pattern) => hideNamed(text, pattern, found), withoutUrls).replace(
    KEY_IN_TEXT,
    (it) => found(it),
  );
}

function hideInUrl(url: string, found: Found): string {
  return url
    .replace(/(?<=^|\/\/)[^/]*(?=@)/, (credentials) => {
      found(credentials.replace(/^[^:]*:/, ""));
      return found(credentials);
    })
    .replace(/(?<=\?).*/s, (query) => {
      for (const [name, value] of new URLSearchParams(query)) if (SECRET_NAME.test(name)) found(value);
      return found(query);
    })
    .replace(KEY_IN_PATH, (key) => found(key));
}

/** A value is only looked ahead at, since a harmless one may hold a secret, as in `--env=TOKEN=x`. */
function hideNamed(text: string, pattern: RegExp, found: Found): string {
  let shown = "";
  let end = 0;
  for (const { 0: start, 1: name, 3: value, index } of text.matchAll(pattern)) {
    if (index < end || !SECRET_NAME.test(name.replace(/^-+/, ""))) continue;
    shown += text.slice(end, index) + start + found(value);
    end = index + start.length + value.length;
  }
  return shown + text.slice(end);
}

function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(textsIn) : [];
}
