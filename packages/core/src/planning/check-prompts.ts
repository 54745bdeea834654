import { setImmediate as breathe } from "node:timers/promises";
import { BoundedCache } from "../bounded-cache.js";
import type { Hooks } from "../commands/hooks.js";
import type { Task } from "../contracts/plugins.js";
import { describeTask } from "../data/tasks.js";
import { messageOf } from "../errors.js";
import { ProblemList } from "../problems/problem-list.js";
import type { Trainer } from "../training/trainer.js";
import { bytesOf } from "./prompt-sizes.js";
import type { Workload } from "./workload.js";

const BREATH_ROWS = 64;

/**
 * Finds the tasks whose messages are too long for the model. They are an error if they would be sent as
 * they are, and otherwise a warning, since the user's agent may shorten them.
 */
export async function checkPrompts(
  { tasks, sizes, toolsOf, episodeOptions, sendsTaskMessages }: Workload,
  trainer: Trainer,
  { signal, onWarning }: Required<Hooks>,
): Promise<void> {
  const tokenizer = trainer.getTokenizer();
  tokenizer.requireText();
  const { contextLength } = trainer.model;
  const { maxPromptTokens = Infinity } = episodeOptions.limits ?? {};
  const most = Math.min(maxPromptTokens, contextLength - 1);
  const limit =
    most === maxPromptTokens
      ? `more than --max-prompt-tokens ${most}`
      : `which leaves no room for a reply in the context of ${contextLength}`;
  // By the tools: what the template adds to one short message.
  const wrappings = new BoundedCache<number>(2 ** 22);
  const shownTools = (task: Task) => {
    const offered = sendsTaskMessages ? toolsOf(task).map(({ definition }) => definition) : [];
    const tools = offered.length > 0 ? offered : task.toolDefinitions;
    return sendsTaskMessages && tools?.length ? tools : undefined;
  };
  const wrappingOf = (task: Task) => {
    const tools = shownTools(task);
    const key = tools ? JSON.stringify([toolsOf(task).map(({ name }) => name), task.toolDefinitions]) : "";
    try {
      const measure = () => tokenizer.encodeChat([{ role: "user", content: "x" }], { tools }).length;
      return wrappings.get(key) ?? wrappings.set(key, measure());
    } catch {
      // The rows with these tools will fail in the same way, and be named.
      return Infinity;
    }
  };
  const problems = new ProblemList();
  let firstTooLong: string | undefined;
  let [rows, tooLong] = [0, 0];
  for (const task of sizes.suspects(tasks, most, wrappingOf)) {
    if (rows++ % BREATH_ROWS === 0) await breathe();
    signal.throwIfAborted();
    if (task.messages.length === 0) continue;
    if (bytesOf(task.messages) + wrappingOf(task) * task.messages.length <= most) continue;
    try {
      const tools = shownTools(task);
      const { length } = tokenizer.encodeChat(task.messages, { tools });
      if (length <= most) continue;
      const text = `the prompt has ${length} tokens${tools ? " with its tools" : ""}, ${limit}.`;
      problems.addFor(task, `${text} Shorten or remove such rows.`);
      firstTooLong ??= `${describeTask(task)}: ${text}`;
      tooLong++;
    } catch (cause) {
      problems.addFor(task, messageOf(cause));
    }
  }
  if (sendsTaskMessages) return problems.throwIfAny();
  const others = tooLong > 1 ? ` ${tooLong} of ${tasks.length} rows are too long.` : "";
  if (firstTooLong) onWarning(`${firstTooLong}${others} An episode will fail if its agent sends one whole.`);
}
