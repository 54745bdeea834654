import { z } from "zod";
import { infoOf, option, text, toggle } from "../options/define.js";
import { pluginFileOptions } from "../options/groups.js";
import { PROFILE_NAME, PROFILE_NAME_DEMAND, serverUrl } from "./format.js";

/** The one argument of `login`, `logout` and `orgs`. A user may well type a token there. */
export const profileArgument = {
  name: option(z.string().regex(PROFILE_NAME, { error: PROFILE_NAME_DEMAND }).optional(), {
    flags: ["A profile's name"],
    help: "A profile's name",
    secret: true,
  }),
};

/** The flags of `espalier login`. None takes a secret, which would show in the list of processes. */
export const loginOptions = {
  backend: option(text().optional(), {
    value: "NAME",
    help: "Save this remote backend's address and key",
    unset: "a Hub token",
  }),
  baseUrl: option(serverUrl().optional(), {
    value: "URL",
    help: "The backend's address",
    unset: "the saved one, or the backend's own",
    secret: true,
  }),
  withoutKey: option(toggle(), { help: "Save only the address, for a server that needs no key" }),
  skipCheck: option(toggle(), { help: "Save a Hub token without asking the Hub whose it is" }),
  plugin: option(pluginFileOptions.plugin, {
    ...infoOf(pluginFileOptions.plugin),
    help: "A file with your own @backend",
  }),
};

/** The flags of `espalier logout`. */
export const logoutOptions = {
  hub: option(toggle(), { help: "Remove only the Hub token" }),
  backend: option(text().optional(), { value: "NAME", help: "Remove only this backend's address and key" }),
  all: option(toggle(), { help: "Remove every profile" }),
};
