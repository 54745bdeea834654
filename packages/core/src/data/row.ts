import { inspect } from "node:util";
import { z } from "zod";
import type { Message, ToolDefinition } from "../contracts/chat.js";
import type { Task } from "../contracts/plugins.js";
import { InputError, messageOf } from "../errors.js";
import { isJsonObject } from "../json-text.js";
import { PROMPT_FIELDS, renamed, STRUCTURED_FIELDS, withUsualNames } from "./field-names.js";
import { parseJsonField } from "./formats/json-values.js";

const ROLES = ["system", "developer", "user", "assistant", "tool"] as const;

const content = z.union([z.string(), z.array(z.looseObject({ type: z.string() }))], {
  error: "must be text or a list of content parts",
});
const named = z.looseObject(
  { name: z.string({ error: "must be the function's name" }) },
  { error: 'must be an object with the function\'s "name"' },
);
const call = z.looseObject({ function: named }, { error: 'must be an object with a "function"' });
const message = z
  .looseObject(
    {
      role: z.enum(ROLES, {
        error: ({ input }) =>
          `must be one of ${ROLES.join(", ")}, not ${inspect(input, { maxStringLength: 40, depth: 0 })}`,
      }),
      content: content.nullish(),
      tool_calls: z.array(call, { error: "must be a list of calls" }).nullish(),
    },
    { error: 'must be a message, such as {"role": "user", "content": "Hi"}' },
  )
  .refine(({ role, content }) => role === "assistant" || content != null, {
    path: ["content"],
    error: "is missing",
  });
const conversation = z.array(message, { error: "must be text or a list of messages" });

const names = z.array(z.string({ error: "must be a name" }), { error: "must be a list of names" });
const object = { error: "must be an object" };
const scalar = z.union([z.string(), z.number(), z.boolean()], { error: "must be text or a number" });
const texts = z.record(z.string(), scalar.transform(String), object);

// Exports of tables write null for an absent field.
const knownFields = z.object({
  id: z.union([z.string(), z.number()], { error: "must be text or a number" }).nullish(),
  metadata: z.record(z.string(), z.unknown(), object).nullish(),
  rewards: names.nullish(),
  tools: z.unknown().optional(),
  variables: texts.nullish(),
  docker: z.string({ error: "must be an image's name" }).nullish(),
  docker_env: texts.nullish(),
});

/** Makes a task of a row. `where` names the row in an error, and `index` is its id if it has none. */
export function rowToTask(stored: Readonly<Record<string, unknown>>, index: number, where: string): Task {
  const row = withStructures(withUsualNames(stored), where);
  const known = parse(knownFields, row, where, []);
  const promptField = PROMPT_FIELDS.find((field) => !isAbsent(row[field]));
  const messages = promptField ? readMessages(row[promptField], promptField, where) : [];
  const isOwn = (field: string) =>
    Object.hasOwn(knownFields.shape, field) ||
    field === promptField ||
    (PROMPT_FIELDS.includes(field) && isAbsent(row[field]));
  const others = Object.fromEntries(Object.entries(row).filter(([field]) => !isOwn(field)));

  const task: Task = {
    id: String(known.id ?? index),
    messages: known.variables ? substitute(messages, known.variables) : messages,
    metadata: known.metadata ? { ...others, ...known.metadata } : others,
  };
  if (known.rewards) task.rewards = known.rewards;
  if (known.tools != null) Object.assign(task, readTools(known.tools, where));
  if (known.docker) task.docker = known.docker;
  if (known.docker_env) task.dockerEnv = known.docker_env;
  return task;
}

/** A table that mixes kinds of rows may fill a column of lists with empty ones. */
function isAbsent(prompt: unknown): boolean {
  return prompt == null || (Array.isArray(prompt) && prompt.length === 0);
}

/** Exports of tables hold lists and objects as JSON text, and empty text where there is none. */
function withStructures(row: Readonly<Record<string, unknown>>, where: string) {
  let result = row;
  for (const field of STRUCTURED_FIELDS) {
    const text = row[field];
    if (typeof text !== "string" || !/^\s*([[{]|$)/.test(text)) continue;
    try {
      result = { ...result, [field]: text.trim() === "" ? null : parseJsonField(text, field) };
    } catch (error) {
      throw new InputError(`${where}: ${messageOf(error)}`);
    }
  }
  return result;
}

function readMessages(value: unknown, field: string, where: string): Message[] {
  if (typeof value !== "string" && typeof value !== "number") return parseMessages(value, field, where);
  if (field !== "messages") return [{ role: "user", content: String(value) }];
  throw new InputError(`${where}: messages must be a list of messages. Put plain text in "prompt".`);
}

/** Checks that a row's field is a list of messages. */
export function parseMessages(value: unknown, field: string, where: string): Message[] {
  // The row's own objects, since a chat template may print their keys in order.
  if (conversation.safeParse(value).success) return value as Message[];
  const tidied = Array.isArray(value) ? value.map(tidyMessage) : value;
  parse(conversation, tidied, where, [field]);
  return tidied as Message[];
}

/** Forgives capitals in a message's keys and role, and a number as its content. */
function tidyMessage(value: unknown): unknown {
  if (!isJsonObject(value)) return value;
  const tidied = renamed(value, (key) => key.trim().toLowerCase());
  if (typeof tidied.role === "string") tidied.role = tidied.role.trim().toLowerCase();
  if (typeof tidied.content === "number") tidied.content = String(tidied.content);
  return tidied;
}

/** Names allow the run's tools. Definitions are only shown. */
function readTools(list: unknown, where: string): Pick<Task, "tools" | "toolDefinitions"> {
  if (!Array.isArray(list) || typeof list[0] !== "object") {
    return { tools: parse(names, list, where, ["tools"]) };
  }
  const definitions = list.map((tool, index) => {
    const wrapped = tool?.function != null;
    parse<unknown>(wrapped ? call : named, tool, where, ["tools", index]);
    return (wrapped ? tool : { type: "function", function: tool }) as ToolDefinition;
  });
  return { toolDefinitions: definitions };
}

/** Replaces `$name` for the names listed, and leaves every other `$` alone. */
function substitute(messages: Message[], variables: Record<string, string>): Message[] {
  const fill = (text: string) =>
    text.replace(/\$([\p{L}\d_]+)/gu, (all, name) =>
      Object.hasOwn(variables, name) ? variables[name] : all,
    );
  return messages.map((message) => {
    const { content } = message;
    if (content == null) return message;
    const filled =
      typeof content === "string"
        ? fill(content)
        : content.map((part) =>
            part.type === "text" && typeof part.text === "string" ? { ...part, text: fill(part.text) } : part,
          );
    return { ...message, content: filled } as Message;
  });
}

function parse<T>(schema: z.ZodType<T>, value: unknown, where: string, prefix: readonly PropertyKey[]): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0];
  const field = z.core.toDotPath([...prefix, ...path]);
  throw new InputError(`${where}: ${field} ${message}. Fix the row, or reshape it with a dataset loader.`);
}
