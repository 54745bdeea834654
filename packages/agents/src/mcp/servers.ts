import { statSync } from "node:fs";
import { isIP } from "node:net";
import { unescape as percentDecoded } from "node:querystring";
import { InputError } from "../../../core/src/index.js";
import { SHELL } from "../processes/tree.js";
import type { McpOptions, ServerOptions } from "./options.js";
import { Secrets } from "./secrets.js";

/** A server that is reached over streamable HTTP. */
export interface HttpAddress {
  /** The endpoints to try, in order. They differ only in their path. */
  readonly urls: readonly URL[];
  readonly headers: Readonly<Record<string, string>>;
  /** The port on the host's loopback to connect to in place of the URL's. */
  readonly forwardedPort?: number;
}

/** A server that is started, and spoken to over stdio. */
export interface Program {
  readonly argv: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly cwd?: string;
}

/** One server of a run, checked. */
export interface Server extends Pick<ServerOptions, "prefix" | "tools" | "exclude"> {
  /** Such as "MCP server http://localhost:8931". It holds no key. */
  readonly label: string;
  readonly address: HttpAddress | Program;
  readonly session: "run" | "episode";
  readonly secrets: Secrets;
}

/** The servers that the options name. */
export function serversOf(options: McpOptions): Server[] {
  const given: ServerOptions[] = [
    ...options.url.map((url) => ({ url })),
    ...options.command.map((command) => ({ command })),
    ...options.servers,
  ];
  if (options.env.length > 0 && !given.some(({ command }) => command)) {
    throw new InputError("--mcp-env has no effect without an MCP server that is started by a command.");
  }
  const passed = Object.fromEntries(options.env.map((name) => [name, variable(name, "--mcp-env")]));
  return given.map((server) => {
    const { name, url, prefix, tools, exclude, session = options.session } = server;
    const secrets = new Secrets();
    const { address, shown } = url ? httpAddress(url, server, secrets) : program(server, passed, secrets);
    const label = `MCP server ${name ? `"${name}"` : secrets.hide(shown)}`;
    return { label, address, session, secrets, prefix, tools, exclude };
  });
}

/** Whether a URL names this machine, which for a row with `docker` is its container. */
export function isLocal({ hostname }: URL): boolean {
  return /^(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1\])$/.test(hostname);
}

function httpAddress(given: string, server: ServerOptions, secrets: Secrets) {
  const text = expand(given, secrets);
  const url = parseUrl(text);
  secrets.addUrl(url);
  const headers: Record<string, string> = {};
  if (url.username || url.password) {
    const credentials = `${percentDecoded(url.username)}:${percentDecoded(url.password)}`;
    headers.authorization = `Basic ${Buffer.from(credentials).toString("base64")}`;
    url.username = "";
    url.password = "";
  }
  for (const [name, value] of Object.entries(server.headers ?? {})) {
    const expanded = expand(value, secrets).trim();
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || /[^\t\x20-\x7e]/.test(expanded)) {
      throw new InputError(`A header of the MCP server at ${url.host} has a character that HTTP forbids.`);
    }
    headers[name.toLowerCase()] = expanded;
  }
  for (const [name, value] of Object.entries(headers)) {
    if (name !== "user-agent") secrets.add(value);
  }
  const hasPath = /^[^/?#]*\//.test(text.replace(/^\w+:\/\//, ""));
  const urls = hasPath ? [url] : [new URL(`/mcp${url.search}`, url), url];
  return { address: { urls, headers }, shown: url.origin + (hasPath ? url.pathname : "") };
}

function parseUrl(text: string): URL {
  const hasScheme = /^\w+:\/\//.test(text);
  const whole = hasScheme ? text : `http://${text}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    // It is not quoted, since there is no telling which part of it is a key.
    throw new InputError(
      "An --mcp-url is not an HTTP address such as localhost:8931 or https://example.com/mcp. " +
        "To start a program, use --mcp-command.",
    );
  }
  const isPublicName = url.hostname.includes(".") && !isIP(url.hostname);
  return !hasScheme && isPublicName ? new URL(`https://${text}`) : url;
}

function program(server: ServerOptions, passed: Readonly<Record<string, string>>, secrets: Secrets) {
  const { command = "", args, cwd } = server;
  if (cwd && !statSync(cwd, { throwIfNoEntry: false })?.isDirectory()) {
    throw new InputError(`The cwd of an MCP server, ${cwd}, is not a folder.`);
  }
  const env = { ...passed };
  for (const [name, value] of Object.entries(server.env ?? {})) env[name] = expand(value, secrets);
  for (const [name, value] of Object.entries(env)) secrets.consider(name, value);
  const line = [command, ...(args ?? [])].join(" ");
  secrets.addCommand(line);
  const argv = args ? [command, ...args] : [SHELL, "-c", command];
  return { address: { argv, env, cwd }, shown: `\`${line}\`` };
}

/** Replaces each `${NAME}` with that variable, so that a config file need hold no key. */
function expand(text: string, secrets: Secrets): string {
  return text.replace(/\$\{(\w+)\}/g, (_, name: string) => {
    const value = variable(name, "An MCP server's option");
    secrets.consider(name, value);
    return value;
  });
}

function variable(name: string, user: string): string {
  const value = process.env[name];
  if (value === undefined) throw new InputError(`${user} names the variable ${name}, which is not set.`);
  return value;
}
