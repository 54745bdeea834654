import { sep } from "node:path";
import type { DryRun, TriedEpisode, TriedRow } from "../../../../core/src/host.js";
import type { Message, Score } from "../../../../core/src/index.js";
import { counted, formatColumns } from "../../format.js";
import { type Entry, formatEntries, type Layout } from "./transcript.js";

/** What `espalier test` prints. */
export function formatDryRun({ episodes, failedEpisodes, rows, algo }: DryRun, layout: Layout): string {
  if (episodes.length === 0) {
    const blocks = rows.map((row, i) => formatRow(row, `Row ${i + 1} of ${rows.length}`, layout));
    return [...blocks, `${algo} trains on the text marked "loss". The rest is only read.`].join("\n\n");
  }
  const blocks = episodes.map((episode, i) => {
    const title = `Episode ${i + 1} of ${episodes.length}: ${local(episode.origin)}`;
    return `${title}\n${formatEntries(episodeEntries(episode, layout.verbose), layout)}`;
  });
  const totals = episodes.flatMap(({ reward }) => reward ?? []);
  const mean = totals.reduce((sum, reward) => sum + reward, 0) / totals.length;
  const summary = [
    counted(episodes.length, "episode"),
    ...(failedEpisodes > 0 ? [`${failedEpisodes} failed`] : []),
    totals.length > 0 ? `mean reward ${number(mean)}` : "no reward",
  ];
  return [...blocks, `${summary.join(", ")}. Nothing was trained.`].join("\n\n");
}

function formatRow({ origin, sequences }: TriedRow, title: string, layout: Layout): string {
  const parts = sequences.map(({ spans, advantage }) => {
    const total = (some: typeof spans) => some.reduce((sum, { tokens }) => sum + tokens, 0);
    const side = advantage && sequences.length > 1 ? (advantage > 0 ? "Chosen: " : "Rejected: ") : "";
    const size = `${counted(total(spans), "token")}, ${total(spans.filter(({ loss }) => loss))} with loss`;
    // The margin already starts a new line there.
    const entries = spans
      .map(({ text, loss }): Entry => [loss ? "loss" : "no loss", text.replace(/\n$/, "")])
      .filter(([label, text]) => label === "loss" || text !== "");
    return `  ${side}${size}\n${formatEntries(entries, layout)}`;
  });
  return [`${title}: ${local(origin)}`, ...(parts.length > 0 ? parts : ["  It is left out."])].join("\n");
}

function episodeEntries(episode: TriedEpisode, verbose: boolean): Entry[] {
  const { conversations, toolUses, metadata, info, error, stack } = episode;
  const entries: Entry[] = [];
  for (const [index, { messages, tools }] of conversations.entries()) {
    if (conversations.length > 1)
      entries.push(["---", `Conversation ${index + 1} of ${conversations.length}`]);
    const offered = tools.map((tool) => (tool.type === "function" ? tool.function : tool.custom));
    const listed = offered.map((tool) => (verbose ? JSON.stringify(tool) : tool.name));
    if (listed.length > 0) entries.push(["tools", listed.join(verbose ? "\n" : ", ")]);
    entries.push(...messages.flatMap(messageEntries));
  }
  for (const { name, thrownAt } of toolUses) {
    if (thrownAt) entries.push(["note", `The tool "${name}" threw an error at ${thrownAt}.`]);
  }
  if (episode.hitTokenLimit) entries.push(["note", "A reply was cut off by the token limit."]);
  if (episode.truncated) entries.push(["note", "The conversation ran out of context."]);
  for (const [label, value] of Object.entries({ metadata, info })) {
    if (Object.keys(value ?? {}).length > 0) entries.push([label, JSON.stringify(value)]);
  }
  const scores = scoreLines(episode);
  if (scores.length > 0) entries.push(["reward", formatColumns(scores)]);
  if (episode.missedPrecondition) entries.push(["note", "A precondition scored 0, which makes the total 0."]);
  if (error) entries.push([episode.failed ? "FAILED" : "error", verbose && stack ? stack : local(error)]);
  return entries;
}

function messageEntries(message: Message): Entry[] {
  const { role, content } = message;
  const parts = typeof content === "string" ? [] : (content ?? []);
  const text =
    typeof content === "string"
      ? content
      : parts.map((part) => (part.type === "text" ? part.text : `[${part.type}]`)).join("\n");
  if (role !== "assistant") return [[role === "tool" ? "tool result" : role, text]];
  const entries: Entry[] = [];
  const calls = message.tool_calls ?? [];
  const thinking = "reasoning_content" in message && message.reasoning_content;
  if (thinking) entries.push(["thinking", String(thinking)]);
  if (text !== "" || calls.length === 0) entries.push([role, text]);
  for (const call of calls) {
    const { name, arguments: given } =
      call.type === "custom" ? { ...call.custom, arguments: call.custom.input } : call.function;
    entries.push(["tool call", `${name}(${typeof given === "string" ? given : JSON.stringify(given)})`]);
  }
  return entries;
}

function scoreLines({
  reward,
  rewards,
  weights,
  turnRewards,
  roleRewards,
  failed,
}: TriedEpisode): string[][] {
  const lines = Object.entries(rewards).map(([name, value]) => {
    const weight = value === null || weights[name] === 1 ? "" : ` × ${weights[name]}`;
    return [name, score(value) + weight];
  });
  if (turnRewards.length > 0) lines.push(["turns", turnRewards.map(number).join(", ")]);
  if (!failed) lines.push(["total", reward === null ? "none" : score(roleRewards ?? reward)]);
  return lines;
}

function score(value: Score): string {
  if (value === null) return "does not apply";
  if (typeof value === "number") return number(value);
  return Object.entries(value)
    .map(([role, own]) => `${role} ${number(own)}`)
    .join(", ");
}

function number(value: number): string {
  return String(Math.abs(value) < 1 ? Number(value.toPrecision(3)) : Number(value.toFixed(3)));
}

/** Names the project's files as the user does. */
function local(text: string): string {
  return text.replaceAll(process.cwd() + sep, "");
}
