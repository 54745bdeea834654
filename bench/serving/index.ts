import type OpenAI from "openai";
import type { Flags } from "../flags.js";
import { prepareLlamaCpp } from "../peers/llama-cpp.js";
import { randomModelFolder } from "../random-model.js";
import { median } from "../report.js";
import { markdownTable } from "../script.js";
import { describeSetup } from "../side-by-side.js";
import { type Load, measureAlone, measureCrowd, measureStall } from "./loads.js";
import { type LlamaSettings, type Server, startEspalier, startLlama, withServer } from "./servers.js";

const SIZES = { clients: 16, promptTokens: 64, newTokens: 64, longPromptTokens: 2048 };
const DEFAULTS: LlamaSettings = {
  weights: "f16",
  flashAttention: false,
  unifiedCache: false,
  batch: 2048,
  microBatch: 512,
};
const CHANGES: Partial<LlamaSettings>[] = [
  {},
  { weights: "bf16" },
  { flashAttention: true },
  { unifiedCache: true },
  { microBatch: 128 },
];
/** What keeps llama.cpp's streams moving: passes as short as ours. */
const SHORT_BATCH = 64;

const LABELS = {
  tokensPerSecond: "Throughput, in new tokens/s",
  firstTokenSeconds: "First token, median of the clients (s)",
  slowestFirstTokenSeconds: "First token, slowest client (s)",
  aloneFirstTokenSeconds: "First token, on an idle server (s)",
  longestGapSeconds: "Longest gap in a stream while a long prompt arrives (s)",
  shortBehindLongSeconds: "First token of a short request behind it (s)",
  longPromptSeconds: "First token of the long prompt (s)",
};
type Figures = Partial<Record<keyof typeof LABELS, number>>;

/** Puts the same load on `espalier serve` and on llama.cpp's server, in turn. Progress goes to stderr. */
export async function compareServers(flags: Flags) {
  const { cpu, shape, threads } = await describeSetup(flags);
  const llama = await prepareLlamaCpp(flags, ["llama-server"]);
  const load: Load = { ...SIZES, vocabulary: shape.vocabulary };
  const modelFolder = await randomModelFolder(flags.cache, shape);
  const hosting = { modelFolder, threads, clients: load.clients, contextTokens: load.longPromptTokens + 256 };
  const start = (settings: LlamaSettings) => startLlama(hosting, llama, settings);
  const { settings, probe } = await chooseSettings(start, load);

  const [ours, theirs] = await withServer(startEspalier(hosting), (ourClient) =>
    withServer(start(settings), (theirClient) => measureInTurn([ourClient, theirClient], load, flags.runs)),
  );
  const theirsInShortBatches: Figures = await withServer(
    start({ ...settings, batch: SHORT_BATCH, microBatch: SHORT_BATCH }),
    (client) => measureStall(client, load),
  );
  const ratio = ours.tokensPerSecond / theirs.tokensPerSecond;
  const peer = { version: llama.version, settings, probe };
  return { cpu, shape: shape.name, threads, load, peer, ours, theirs, theirsInShortBatches, ratio };
}

/** The comparison as a Markdown table. */
export function formatComparison(comparison: Awaited<ReturnType<typeof compareServers>>): string {
  const { cpu, shape, threads, load, peer, ours, theirs, theirsInShortBatches, ratio } = comparison;
  const sides: Figures[] = [ours, theirs, theirsInShortBatches];
  const rows = Object.entries(LABELS).map(([name, label]) => [
    label,
    ...sides.map((side) => side[name as keyof Figures]?.toPrecision(3) ?? ""),
  ]);
  const head = ["", "Espalier", "llama.cpp", `llama.cpp, -b ${SHORT_BATCH}`];
  return [
    `${shape}; ${cpu}; ${threads} threads; ${load.clients} clients, ${load.promptTokens} + ${load.newTokens} tokens`,
    `llama.cpp ${peer.version}: ${labelOf(peer.settings)}\n`,
    markdownTable(head, rows),
    `\nEspalier has ${ratio.toFixed(2)} times llama.cpp's throughput (target 1).`,
  ].join("\n");
}

/** Tries one change at a time on half the lengths, and keeps those that raise the throughput. */
async function chooseSettings(start: (settings: LlamaSettings) => Promise<Server>, load: Load) {
  const half = { ...load, promptTokens: load.promptTokens / 2, newTokens: load.newTokens / 2 };
  const probe: Record<string, number> = {};
  let best = { settings: DEFAULTS, tokensPerSecond: 0 };
  for (const change of CHANGES) {
    const settings = { ...best.settings, ...change };
    const { tokensPerSecond } = await withServer(start(settings), async (client) => {
      await warmUp(client, load);
      return measureCrowd(client, half, 0);
    });
    console.error(`llama.cpp with ${labelOf(settings)}: ${tokensPerSecond.toFixed(0)} tokens/s`);
    probe[labelOf(settings)] = tokensPerSecond;
    if (tokensPerSecond > best.tokensPerSecond) best = { settings, tokensPerSecond };
  }
  return { settings: best.settings, probe };
}

/** The servers alternate, so that a change in the machine's load meets both. */
async function measureInTurn(clients: readonly OpenAI[], load: Load, runs: number) {
  const measure = async (client: OpenAI, round: number) => ({
    ...(await measureCrowd(client, load, round)),
    ...(await measureAlone(client, load, round)),
  });
  type Round = Awaited<ReturnType<typeof measure>>;
  const rounds: Round[][] = clients.map(() => []);
  for (const client of clients) await warmUp(client, load);
  for (let round = 0; round < runs; round++) {
    for (const [side, client] of clients.entries()) rounds[side].push(await measure(client, round));
    console.error(
      `Run ${round + 1}: ${rounds.map((side) => side[round].tokensPerSecond.toFixed(0)).join(" and ")}`,
    );
  }
  const sides = [];
  for (const [side, client] of clients.entries()) {
    const names = Object.keys(rounds[side][0]) as (keyof Round)[];
    const medians = names.map((name) => [name, median(rounds[side].map((round) => round[name]))]);
    sides.push({ ...(Object.fromEntries(medians) as Round), ...(await measureStall(client, load)) });
  }
  return sides;
}

function warmUp(client: OpenAI, load: Load): Promise<unknown> {
  return measureCrowd(client, { ...load, promptTokens: 4, newTokens: 4 }, -1);
}

function labelOf(settings: LlamaSettings): string {
  return Object.entries(settings)
    .map((entry) => entry.join(" "))
    .join(", ");
}
