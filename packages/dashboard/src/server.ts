import { once } from "node:events";
import { stat } from "node:fs/promises";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { errorCode, OptionError, type OptionsInput, parseOptions } from "../../core/src/host.js";
import { InputError, messageOf } from "../../core/src/index.js";
import { dashboardApp } from "./app.js";
import { DEFAULT_PORT, dashboardOptions } from "./options.js";

const PORTS_TO_TRY = 20;

/** The options of `espalier ui`. `folder` is a runs folder, a project folder or one run. */
export type DashboardConfig = OptionsInput<typeof dashboardOptions> & { readonly folder?: string };

/** A dashboard that is ready for a browser. */
export interface Dashboard {
  readonly url: string;
  readonly folder: string;
  /** False if other machines can reach it. */
  readonly isLocal: boolean;
  close(): Promise<void>;
}

/** Serves the dashboard of a folder's runs. */
export async function startDashboard({ folder = ".", ...config }: DashboardConfig): Promise<Dashboard> {
  const { host, port, allowHost } = parseOptions(dashboardOptions, config);
  if (!(await stat(folder).catch(() => undefined))?.isDirectory()) {
    throw new InputError(`${folder} is not a folder. Name a runs folder, a project folder or one run.`);
  }
  const app = dashboardApp(folder, [host, ...allowHost]);
  const server = createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  await listen(server, host, port);
  const bound = server.address() as AddressInfo;
  return {
    url: `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`,
    folder,
    isLocal: /^(127\.|::1$)/.test(bound.address),
    async close() {
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}

async function listen(server: Server, host: string, chosen: number | undefined): Promise<void> {
  for (let port = chosen ?? DEFAULT_PORT; ; port++) {
    try {
      await once(server.listen(port, host), "listening");
      return;
    } catch (error) {
      const isTaken = errorCode(error) === "EADDRINUSE";
      if (isTaken && chosen === undefined && port < DEFAULT_PORT + PORTS_TO_TRY) continue;
      throw new OptionError(dashboardOptions, (name) =>
        isTaken
          ? `Port ${port} is already in use. Choose another with ${name("port")}.`
          : `Cannot listen there (${messageOf(error)}). Check ${name("host")} and ${name("port")}.`,
      );
    }
  }
}
