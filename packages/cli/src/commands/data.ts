import { type DataConfig, type DataSample, dataOptionGroups, sampleData } from "../../../core/src/host.js";
import { describeTask, type Message, type Task } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";
import { counted } from "../format.js";

const SHOWN_TASKS = 10;
const SHOWN_CHARACTERS = 600;

/** `espalier data` */
export const definition: CommandDefinition = {
  groups: dataOptionGroups,
  argument: { usage: "<file>", key: "path", help: "A file, a folder, or a Hub id such as gsm8k:main" },
  async run(config: DataConfig, { hooks, json, verbose, print }) {
    const keep = json || config.limit !== undefined ? Infinity : SHOWN_TASKS;
    const sample = await sampleData(config, keep, hooks);
    const shown = json
      ? []
      : sample.tasks.map((task) => formatTask(task, verbose ? Infinity : SHOWN_CHARACTERS));
    print(sample.tasks, [...shown, summary(sample)].join("\n\n"));
  },
};

function summary({ tasks, count, isWhole }: DataSample): string {
  const all = counted(count, "task");
  if (!isWhole) return `Stopped after ${all}.`;
  return tasks.length < count ? `${all}, of which ${tasks.length} are shown. --limit shows more.` : `${all}.`;
}

/** Messages are shown as text, and the rest as JSON, so that "4" and 4 can be told apart. */
function formatTask(task: Task, most: number): string {
  const { id, messages, metadata, ...rest } = task;
  const asJson = (prefix: string, fields: object) =>
    Object.entries(fields).map(([name, value]) => [prefix + name, JSON.stringify(value) ?? "undefined"]);
  const rows = [
    ...messages.map((message) => [message.role, messageText(message)]),
    ...asJson("", rest),
    ...asJson("metadata.", metadata),
  ];
  const width = Math.max(0, ...rows.map(([label]) => label.length));
  const lines = rows.map(([label, text]) => {
    const cut = text.length > most ? `${text.slice(0, most)}… (--verbose shows all)` : text;
    return `  ${label.padEnd(width)}  ${cut.replaceAll("\n", `\n${" ".repeat(width + 4)}`)}`;
  });
  return [`task ${id}  ${describeTask(task)}`, ...lines].join("\n");
}

function messageText(message: Message): string {
  const { content } = message;
  const parts = typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
  const calls = message.role === "assistant" ? (message.tool_calls ?? []) : [];
  return [
    ...parts.map((part) => ("text" in part && part.text != null ? part.text : `[${part.type}]`)),
    ...calls.map((call) => `calls ${JSON.stringify("function" in call ? call.function : call)}`),
  ].join("\n");
}
