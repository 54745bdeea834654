import { type ConnectOptions, InputError } from "../../../core/src/index.js";

/** Where the address and the key come from, if the options have none. */
export const SERVER = {
  keyVariable: "TINKER_API_KEY",
  urlVariable: "TINKER_BASE_URL",
  defaultUrl: "https://tinker.thinkingmachines.dev/services/tinker-prod",
};

/** Where a Tinker API is, and the key to it, which is empty if there is none. */
export interface Address {
  /** It ends in `/api/v1/`. */
  readonly api: URL;
  readonly key: string;
}

/** The address in the options or the environment, or else the hosted service's. */
export function addressOf({ baseUrl, apiKey }: ConnectOptions): Address {
  const given = baseUrl ?? (process.env[SERVER.urlVariable]?.trim() || SERVER.defaultUrl);
  if (!URL.canParse(given) || !/^https?:\/\//i.test(given)) {
    throw new InputError("The base URL must start with http:// or https://, as http://localhost:8000 does.");
  }
  const api = new URL(given);
  if (api.username || api.password || api.search) {
    throw new InputError(
      "The base URL cannot hold a user, a password or a query. Set TINKER_API_KEY instead.",
    );
  }
  api.pathname = `${api.pathname.replace(/(\/api\/v1)?\/*$/, "")}/api/v1/`;

  const key = (apiKey ?? process.env[SERVER.keyVariable] ?? "").trim();
  if (/[^\x21-\x7e]/.test(key)) throw new InputError("The Tinker API key holds a character that no key has.");
  if (!key && api.origin === new URL(SERVER.defaultUrl).origin) {
    throw new InputError(
      "The hosted Tinker service needs a key. Run espalier login --backend tinker, set TINKER_API_KEY, " +
        "or name your own server with --base-url.",
    );
  }
  return { api, key };
}
