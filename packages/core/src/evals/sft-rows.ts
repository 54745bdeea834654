import type { Message } from "../contracts/chat.js";
import type { EpisodeResult } from "../episodes/index.js";
import { isPass } from "../metrics/episode-measures.js";
import type { CompletionRecord } from "../proxy/record.js";

/** A conversation in OpenAI's fine-tuning form. An assistant message with `weight: 0` is no target. */
export interface SftRow {
  readonly messages: readonly (Message & { readonly weight?: 0 })[];
  readonly tools?: CompletionRecord["tools"];
  readonly metadata: { readonly taskId: string; readonly reward: number | null };
}

/** The episodes that pass, ran to their end and have a turn to imitate, the best first. */
export function passingEpisodes(episodes: readonly EpisodeResult[], passThreshold: number): EpisodeResult[] {
  const rewardOf = ({ reward }: EpisodeResult) => reward ?? -Infinity;
  return episodes
    .filter((episode) => isPass(rewardOf(episode), passThreshold) && !episode.truncated && !episode.error)
    .filter(({ turns }) => turns.some(({ train }) => train))
    .sort((a, b) => rewardOf(b) - rewardOf(a));
}

/** An episode as one row per conversation, in which each trained reply is a target exactly once. */
export function sftRows({ task, turns, reward }: EpisodeResult): SftRow[] {
  return chainsOf(turns.flatMap(({ train, records }) => (train ? records : []))).map((chain) => {
    const { messages, reply, tools } = chain[chain.length - 1];
    const targets = new Map(chain.map((record) => [record.messages.length, record.reply]));
    return {
      messages: [...messages, reply].map((message, index) => {
        const target = targets.get(index);
        if (target) {
          const { content, reasoning_content, tool_calls } = target;
          return { role: "assistant", content, ...(reasoning_content && { reasoning_content }), tool_calls };
        }
        return message.role === "assistant" ? { ...message, weight: 0 } : message;
      }),
      ...(tools?.length ? { tools } : {}),
      metadata: { taskId: task.id, reward },
    };
  });
}

/** Sorts calls into conversations: in each, a call's messages go on from the reply before it. */
export function chainsOf(records: readonly CompletionRecord[]): CompletionRecord[][] {
  const chains: CompletionRecord[][] = [];
  for (const record of records) {
    const chain = chains.findLast((earlier) => continues(record, earlier[earlier.length - 1]));
    if (chain) chain.push(record);
    else chains.push([record]);
  }
  return chains;
}

function continues(record: CompletionRecord, previous: CompletionRecord): boolean {
  const before = [...previous.messages, previous.reply];
  return (
    record.messages.length >= before.length &&
    JSON.stringify(record.tools ?? []) === JSON.stringify(previous.tools ?? []) &&
    before.every((message, index) => gist(message) === gist(record.messages[index]))
  );
}

/** What a message says, without the fields that an agent may add or drop when it sends a reply back. */
function gist(message: Message): string {
  const calls = (message.role === "assistant" && message.tool_calls) || [];
  const called = calls.map((call) =>
    "function" in call ? [call.function.name, call.function.arguments] : call,
  );
  // An agent that drops the thinking gives the next turn another prompt.
  const thinking = ("reasoning_content" in message && message.reasoning_content) || "";
  return JSON.stringify([message.role, message.content ?? "", thinking, called]);
}
