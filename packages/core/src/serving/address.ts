import { once } from "node:events";
import { createServer } from "node:net";
import { errorCode } from "../atomic-file.js";
import { InputError, messageOf } from "../errors.js";
import { OptionError, type OptionsOutput } from "../options/parse.js";
import { API_KEY, API_KEY_VARIABLE, serverOptions } from "../options/server-groups.js";

const LOOPBACK = /^(localhost|::1|127(\.\d+){3})$/i;

type Options = OptionsOutput<typeof serverOptions>;

/** The key from the options or the environment. Without one, other machines are let in only on purpose. */
export function chooseKey({ apiKey, host, allowNoKey }: Options): string | undefined {
  const key = apiKey ?? keyInEnvironment(allowNoKey);
  if (key !== undefined || allowNoKey || LOOPBACK.test(host)) return key;
  throw new OptionError(
    serverOptions,
    (name) =>
      `${name("host")} ${host} lets other machines use the model, so it needs ${name("apiKey")} or ` +
      `$${API_KEY_VARIABLE}. If something else guards the server, add ${name("allowNoKey")}.`,
  );
}

/** Listens for a moment, so that a port that is taken is reported before a long download. */
export async function checkAddress({ host, port }: Options): Promise<void> {
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen(port, host), "listening");
  } catch (error) {
    throw new OptionError(serverOptions, (name) =>
      errorCode(error) === "EADDRINUSE"
        ? `Port ${port} is already in use. Choose another with ${name("port")}.`
        : `Cannot listen there (${messageOf(error)}). Check ${name("host")} and ${name("port")}.`,
    );
  }
  await once(server.close(), "close");
}

/** An empty one is most often a secret that failed to arrive, which must not leave the server open. */
function keyInEnvironment(allowNoKey: boolean): string | undefined {
  const key = process.env[API_KEY_VARIABLE]?.trim();
  if (key === undefined || API_KEY.test(key)) return key;
  if (key === "" && allowNoKey) return undefined;
  const fault = key === "" ? "is empty" : "has characters that a header cannot hold";
  throw new InputError(`$${API_KEY_VARIABLE} ${fault}. Set it to a key in ASCII, or unset it.`);
}
