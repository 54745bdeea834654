import type { Message } from "../contracts/chat.js";
import type { Task } from "../contracts/plugins.js";
import { Column } from "../data/column.js";
import { filterTasks, type TaskList } from "../data/task-list.js";
import { hasImages } from "../images/parts.js";

const MOST_TOOL_LISTS = 64;
/** About what JSON adds to a message's text, which is room for its role's own part of a template. */
const MESSAGE_BYTES = 32;

/** Notes how large prompts are while the rows go by, so that most need not be read again for the model. */
export class PromptSizes {
  private readonly sizes = new Column();
  private mostMessages = 0;
  /** A task for each list of tools, unless there are too many. */
  private readonly samples = new Map<string, Task>();

  add(task: Task): void {
    const { messages, tools, toolDefinitions } = task;
    this.sizes.push(bytesOf(messages));
    this.mostMessages = Math.max(this.mostMessages, messages.length);
    if (this.samples.size > MOST_TOOL_LISTS) return;
    this.samples.set(tools || toolDefinitions ? JSON.stringify([tools, toolDefinitions]) : "", task);
  }

  /** Those of the tasks, which were added in order, that may have more than `most` tokens. */
  suspects(tasks: TaskList, most: number, wrappingOf: (task: Task) => number): TaskList {
    if (this.samples.size > MOST_TOOL_LISTS) return tasks;
    const wrapping = Math.max(0, ...Array.from(this.samples.values(), wrappingOf));
    const room = most - wrapping * this.mostMessages;
    return filterTasks(tasks, (row) => !(this.sizes.get(row) <= room));
  }
}

/** A token is at least a byte, so with the template's own tokens this bounds a prompt's length. */
export function bytesOf(messages: readonly Message[]): number {
  // A short path can stand for thousands of tokens.
  if (hasImages(messages)) return Infinity;
  let bytes = 0;
  for (const message of messages) {
    const { content } = message;
    const isPlain = typeof content === "string" && Object.keys(message).length === 2;
    bytes += isPlain
      ? Buffer.byteLength(content) + MESSAGE_BYTES
      : Buffer.byteLength(JSON.stringify(message));
  }
  return bytes;
}
