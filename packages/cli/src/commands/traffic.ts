import { manageTraffic, type TrafficConfig, trafficOptions } from "../../../core/src/host.js";
import type { CommandDefinition } from "../command.js";
import { counted, formatBytes, formatColumns } from "../format.js";

const TOKEN_FIELDS = ["promptTokens", "tokens", "logprobs", "forced"];

/** Thousands of numbers, one to a line, would bury the text. `--json` has them. */
function withoutTokens(this: object, key: string, value: unknown): unknown {
  return "finishReason" in this && TOKEN_FIELDS.includes(key) ? undefined : value;
}

/** `espalier traffic` */
export const definition: CommandDefinition = {
  groups: () => ({ Traffic: trafficOptions }),
  argument: { usage: "<dir>", key: "path", help: "The folder of serve --record" },
  async run(config: TrafficConfig, { hooks, print }) {
    const result = await manageTraffic(config, hooks);
    if ("reward" in result) return print(result, JSON.stringify(result, withoutTokens, 2));
    if ("file" in result) {
      return print(result, `Wrote ${counted(result.episodes, "episode")} to ${result.file}.`);
    }
    if ("deleted" in result) {
      const lines = result.deleted.map(
        ({ id, responses }) => `Deleted ${id}: ${counted(responses, "response")}.`,
      );
      return print(result, lines.join("\n"));
    }
    const rows = [
      ["Responses", result.responses.toLocaleString("en-US")],
      ["Episodes", result.episodes.toLocaleString("en-US")],
      ["With feedback", result.rewardedEpisodes.toLocaleString("en-US")],
      ["Size", formatBytes(result.bytes)],
      ["Kept for", `${result.maxDays} days, within ${result.maxGb} GB`],
    ];
    print(result, formatColumns(rows));
  },
};
