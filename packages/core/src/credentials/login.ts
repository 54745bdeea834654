import { completeHooks, type Hooks } from "../commands/hooks.js";
import { loadPluginFiles } from "../commands/plugin-files.js";
import { InputError } from "../errors.js";
import { isOffline, readEndpoint } from "../hub/settings.js";
import { OptionError, type OptionsInput, type OptionsOutput, parseOptions } from "../options/parse.js";
import { Registry } from "../registry/index.js";
import { isHosted } from "../training/choose-backend.js";
import { changeCredentials, readCredentials } from "./file.js";
import { PROFILE_NAME, PROFILE_NAME_DEMAND, type Profile, SECRET, serverUrl } from "./format.js";
import { entryFor, nameInUse, PROFILE_VARIABLE, shownUrl, valueOfVariable } from "./in-use.js";
import { loginOptions, profileArgument } from "./options.js";
import { listingOf, type ProfileListing } from "./profiles.js";

const allOptions = { ...profileArgument, ...loginOptions };

/** What `login` takes. */
export type LoginConfig = OptionsInput<typeof allOptions>;

/** Gets a secret from the user. `what` is as in "Hub token for https://huggingface.co". */
export type AskSecret = (what: string) => Promise<string>;

interface Dialogue extends Required<Hooks> {
  readonly options: OptionsOutput<typeof allOptions>;
  readonly ask: AskSecret;
}

/**
 * Saves a Hub token, or a backend's address and key, in a profile. The rest of the profile stays. The secret
 * is asked for only once all else has been checked.
 */
export async function login(
  config: LoginConfig,
  ask: AskSecret,
  hooks: Hooks = {},
): Promise<ProfileListing & { readonly saved: string }> {
  const options = parseOptions(allOptions, config);
  const before = await readCredentials();
  const name = options.name ?? nameInUse(before) ?? "default";
  if (!PROFILE_NAME.test(name)) throw new InputError(`${PROFILE_VARIABLE} ${PROFILE_NAME_DEMAND}.`);
  const dialogue = { ...completeHooks(hooks), options, ask };
  const added =
    options.backend === undefined
      ? await askForHub(dialogue)
      : await askForBackend(options.backend, before.profiles.get(name), dialogue);
  dialogue.signal.throwIfAborted();
  return changeCredentials((credentials) => {
    const old = credentials.profiles.get(name);
    const backends = added.backends ? { ...old?.backends, ...added.backends } : old?.backends;
    credentials.profiles.set(name, { hub: added.hub ?? old?.hub, backends });
    // The environment picks a profile for one command alone.
    if (options.name !== undefined || !valueOfVariable(PROFILE_VARIABLE)) credentials.active = name;
    return { ...listingOf(credentials, dialogue.onWarning), saved: name };
  });
}

async function askForHub(dialogue: Dialogue): Promise<Profile> {
  const { options, onWarning } = dialogue;
  const idle = (["baseUrl", "withoutKey"] as const).find((key) => options[key]);
  if (idle) {
    throw loginError(
      (name) => `${name(idle)} needs ${name("backend")}. HF_ENDPOINT gives the Hub's address.`,
    );
  }
  const endpoint = readEndpoint();
  if (!serverUrl().safeParse(endpoint).success) throw new InputError("HF_ENDPOINT is not a plain address.");
  const token = await askSecret("Hub token", endpoint, dialogue);
  if (valueOfVariable("HF_TOKEN")) onWarning("HF_TOKEN is set, and is used in place of the saved token.");
  if (options.skipCheck || isOffline()) return { hub: { endpoint, token } };

  const { HubAccount } = await import("../hub/account.js");
  const account = new HubAccount(endpoint, token, dialogue);
  const { user } = await account.identify().catch((error: unknown) => {
    dialogue.signal.throwIfAborted();
    const reason = account.explain(error);
    if (account.isRefusal(error)) throw new InputError(`That token was not saved: ${reason}. Copy it again.`);
    throw loginError((name) => `Cannot check the token: ${reason}. ${name("skipCheck")} saves it unchecked.`);
  });
  return { hub: { endpoint, token, user } };
}

async function askForBackend(name: string, old: Profile | undefined, dialogue: Dialogue): Promise<Profile> {
  const { options, onWarning } = dialogue;
  const registry = new Registry();
  await loadPluginFiles(registry, options);
  const backend = await registry.resolve("backend", name);
  if (!isHosted(backend) && !backend.capabilities.remote) {
    throw new InputError(`The backend "${name}" runs on this machine, and needs no login.`);
  }
  const { keyVariable, urlVariable, defaultUrl } = backend.server ?? {};
  const url = options.baseUrl ?? valueOfVariable(urlVariable) ?? entryFor(old, name)?.url ?? defaultUrl;
  if (url === undefined || !serverUrl().safeParse(url).success) {
    throw loginError((option) => `Give the address of the backend "${name}" with ${option("baseUrl")}.`);
  }
  const key = options.withoutKey ? undefined : await askSecret("API key", url, dialogue);
  if (valueOfVariable(keyVariable)) onWarning(`${keyVariable} is set, and is used in place of a saved key.`);
  return { backends: { [name]: { url, key } } };
}

async function askSecret(kind: string, url: string, { ask, onWarning, options }: Dialogue): Promise<string> {
  const { protocol, hostname } = new URL(url);
  if (protocol === "http:" && !/^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname)) {
    onWarning(`${shownUrl(url)} is not https, so the ${kind} will travel unencrypted.`);
  }
  const secret = (await ask(`${kind} for ${shownUrl(url)}`)).trim();
  if (secret === "") {
    throw loginError((name) => {
      const keyless = options.backend === undefined ? "" : `, or give ${name("withoutKey")}`;
      return `No ${kind} was given. Paste it at the prompt, or pipe it in${keyless}.`;
    });
  }
  // A whole line of a .env file, or its quoted value, would be saved and then refused by the server.
  if (!SECRET.test(secret) || /^["']|^[A-Z_]+(KEY|TOKEN)=/.test(secret)) {
    throw new InputError(`Give the ${kind} alone, as one word of plain ASCII with no name or quotes.`);
  }
  return secret;
}

function loginError(say: (name: (key: keyof typeof loginOptions) => string) => string): OptionError {
  return new OptionError(loginOptions, say);
}
