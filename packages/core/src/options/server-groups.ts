import { count, option, real, text, texts, toggle } from "./define.js";
import { append } from "./describe.js";

/** The variable that holds the key, where a flag would show it to every user of the machine. */
export const API_KEY_VARIABLE = "ESPALIER_API_KEY";

/** What can be sent in a header as it is. */
export const API_KEY = /^[!-~]([ -~]*[!-~])?$/;

const MODEL_NAME = /^[^\s\p{C}]{1,256}$/u;
const ORIGIN = /^[a-z][a-z\d+.-]*:\/\/[^/?#@*\s]+\/?$/i;
const DAY_SECONDS = 86_400;

/** A NAME=DIR of `--adapter`, taken apart. */
export function adapterOf(pair: string): { name: string; path: string } {
  const [, name = "", path = ""] = /^([^=]+)=(.+)$/s.exec(pair) ?? [];
  return { name, path };
}

/** The form in which a browser sends an origin: in lower case, with no default port or slash. */
function asSent(origin: string): string {
  const { protocol, host } = new URL(origin);
  return `${protocol}//${host}`;
}

function timeLimit() {
  return real("a number above 0, up to 86400", (value) => value > 0 && value <= DAY_SECONDS);
}

/** What `serve` offers, under which names. */
export const servedModelOptions = {
  servedModelName: option(
    text().regex(MODEL_NAME, { error: "must be up to 256 characters, with no space" }).optional(),
    { value: "NAME", help: "The name that clients see and ask for", unset: "the model's path" },
  ),
  adapters: option(
    texts().refine((pairs) => pairs.every((pair) => MODEL_NAME.test(adapterOf(pair).name)), {
      error: "must be NAME=DIR, with no space in the name",
    }),
    {
      flags: ["--adapter"],
      value: "NAME=DIR",
      help: "A LoRA adapter of the same base, for requests whose model is NAME",
      repeat: append,
    },
  ),
  skipBaseCheck: option(toggle(), { help: "Take an adapter that fits the base, whichever base it names" }),
};

/** Where `serve` listens, and who may call it. */
export const serverOptions = {
  host: option(text().default("127.0.0.1"), { value: "HOST", help: "The address to listen on" }),
  port: option(count(0).max(65535, { error: "must be 65535 or less" }).default(8000), {
    value: "N",
    help: "The port; 0 takes a free one",
  }),
  apiKey: option(text().regex(API_KEY, { error: "must be ASCII, with no space at its ends" }).optional(), {
    value: "KEY",
    help: "The key that clients must send",
    unset: `$${API_KEY_VARIABLE}, or none`,
    secret: true,
  }),
  allowNoKey: option(toggle(), { help: "Listen beyond this machine even without a key" }),
  allowedOrigins: option(
    texts()
      .refine((origins) => origins.every((origin) => ORIGIN.test(origin) && URL.canParse(origin)), {
        error: "must be an origin such as https://app.example.com, with no path or wildcard",
      })
      .transform((origins) => origins.map(asSent)),
    {
      flags: ["--allow-origin"],
      value: "ORIGIN",
      help: "An origin whose web pages may call the server",
      repeat: append,
    },
  ),
  allowedHosts: option(
    texts().refine((hosts) => hosts.every((host) => /^[\w.-]+$/.test(host)), {
      error: "must be a host's name, with no scheme, port or wildcard",
    }),
    {
      flags: ["--allow-host"],
      value: "NAME",
      help: "A name that a server with no key answers to, besides localhost and addresses",
      repeat: append,
    },
  ),
  allowedImageHosts: option(
    texts().refine((hosts) => hosts.every((host) => /^([\w.-]+|\[[\da-f:]+\])(:\d+)?$/i.test(host)), {
      error: "must be a host's name, with its port if that is not 80 or 443, and no scheme or wildcard",
    }),
    {
      flags: ["--allow-image-host"],
      value: "HOST",
      help: "A host from which the server fetches the images that clients name by URL",
      repeat: append,
    },
  ),
  allowedImageFolders: option(texts(), {
    flags: ["--allow-image-folder"],
    value: "DIR",
    help: "A folder from which the server reads the images that clients name by path",
    repeat: append,
  }),
  drainTimeoutSeconds: option(
    real("a number from 0 to 86400", (value) => value >= 0 && value <= DAY_SECONDS).default(25),
    {
      flags: ["--drain-timeout-s"],
      value: "S",
      help: "How long running responses get to finish after a signal",
    },
  ),
  accessLog: option(text().optional(), {
    value: "FILE",
    help: "Append a line of JSON for each request, with no key or prompt; - is stderr",
  }),
};

/** What clients may cost `serve`, all together. */
export const loadLimitOptions = {
  maxWaitingRequests: option(count(0).optional(), {
    value: "N",
    help: "The most requests that may wait, with one for each choice; more are answered with 429",
    unset: "1024",
  }),
  maxBufferedBytes: option(count().optional(), {
    value: "N",
    help: "The most bytes of request bodies in flight, and of responses that clients have yet to read",
    unset: "256 MiB",
  }),
  clientTimeoutSeconds: option(timeLimit().optional(), {
    flags: ["--client-timeout-s"],
    value: "S",
    help: "How long a client may take to send a request, or to catch up with a response",
    unset: "60",
  }),
  maxPrepareSeconds: option(timeLimit().optional(), {
    value: "S",
    help: "How long one request's prompt may take to tokenize, or its schema to compile",
    unset: "10",
  }),
  maxStallSeconds: option(timeLimit().optional(), {
    value: "S",
    help: "How long the engine may compute no token, with one waiting, before /health fails",
    unset: "300",
  }),
};
