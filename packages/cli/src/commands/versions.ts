import {
  manageVersions,
  type VersionListing,
  type VersionsConfig,
  versionsOptions,
} from "../../../core/src/host.js";
import type { CommandDefinition } from "../command.js";
import { formatColumns } from "../format.js";

/** `espalier versions` */
export const definition: CommandDefinition = {
  groups: () => ({ Rollback: versionsOptions }),
  argument: {
    usage: "<dir>",
    key: "folder",
    help: "The --record or --learn-dir folder of a server that learns",
  },
  async run(config: VersionsConfig, { hooks, print }) {
    const listing = await manageVersions(config, hooks);
    print(
      listing,
      listing.previous === undefined ? `${table(listing)}\n\n${state(listing)}` : change(listing),
    );
  },
};

function table({ versions }: VersionListing): string {
  const score = (reward?: number) => reward?.toFixed(3) ?? "";
  const rows = versions.map(({ number, status, fingerprint, weightVersion, gate, createdAt }) => [
    String(number),
    status,
    fingerprint,
    String(weightVersion),
    score(gate?.reward),
    score(gate?.liveReward),
    createdAt.slice(0, 19).replace("T", " "),
    gate?.reason?.replace(/\s+/g, " ") ?? "",
  ]);
  const titles = ["VERSION", "STATUS", "FINGERPRINT", "STEPS", "GATE", "AGAINST", "MADE (UTC)", "NOTE"];
  return formatColumns([titles, ...rows]);
}

function state({ versions, live, serving }: VersionListing): string {
  const path = versions.find(({ number }) => number === live)?.path;
  return `${serving ? "The server is running" : "The server will start"} on version ${live}: ${path}`;
}

function change(listing: VersionListing): string {
  const { previous, live } = listing;
  const summary = previous === live ? `Version ${live} was already live.` : `Left version ${previous}.`;
  return `${summary} ${state(listing)}`;
}
