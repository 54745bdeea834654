import { z } from "zod";
import type { AgentTrajectoryTurn, EpisodeTurn } from "../contracts/plugins.js";
import { InputError } from "../errors.js";
import { modelNameFor } from "../proxy/model-names.js";
import { type CompletionRecord, usageOf } from "../proxy/record.js";
import { copyData } from "./copy.js";
import { DEFAULT_ROLE, type RecordedTurn } from "./result.js";

/** The part of a proxy session that turns are checked against. */
export interface TurnLog {
  readonly model: string;
  records(): readonly CompletionRecord[];
  record(responseId: string, choice?: number): CompletionRecord | undefined;
  /** See `ProxySession.onRelabel`. */
  onRelabel?(record: CompletionRecord, role: string): void;
}

const turnShape = "must be { response }, where response is what the client returned";
const turnsSchema = z.array(
  z.object(
    {
      response: z.object(
        {
          id: z.string({ error: "is missing; was the client's call awaited?" }),
          choices: z.array(z.object({ index: z.number() })).catch([]),
        },
        { error: "must be what the client returned" },
      ),
      reward: z.number({ error: "must be a finite number" }).nullish(),
      role: z.string({ error: "must be text" }).nullish(),
      train: z.boolean({ error: "must be true or false" }).nullish(),
      info: z.record(z.string(), z.unknown(), { error: "must be an object" }).nullish(),
    },
    { error: turnShape },
  ),
  { error: "must be an array, or nothing" },
);

/**
 * Rebuilds an agent's turns from the proxy's record. Nothing stands for every call made.
 * A response given twice is one turn, whose later fields win; one that the session never made is an error.
 */
export function checkTurns(log: TurnLog, returned?: readonly AgentTrajectoryTurn[] | null): RecordedTurn[] {
  const result = turnsSchema.safeParse(returned ?? log.records().map(({ id }) => ({ response: { id } })));
  if (!result.success) {
    const { path, message } = result.error.issues[0];
    throw new InputError(`${z.core.toDotPath(["turns", ...path])} ${message}.`);
  }

  const turns = new Map<string, RecordedTurn>();
  for (const [index, { response, reward, role, train, info }] of result.data.entries()) {
    // One reply has an id for each of the two APIs.
    const earlier = turns.get(log.record(response.id)?.id ?? response.id);
    const records = choicesOf(log, response.id).filter(
      (record) =>
        response.choices.length === 0 ||
        response.choices.some((choice) => choice.index === record.choice) ||
        earlier?.records.includes(record),
    );
    if (records.length === 0) {
      throw new InputError(
        `turns[${index}] has the response "${response.id}", which is from another episode or server. ` +
          "Return only responses from this episode's own baseURL and apiKey.",
      );
    }
    const { role: askedAs = DEFAULT_ROLE, frozen = false } = records[0];
    turns.set(records[0].id, {
      messages: [...records[0].messages],
      response: responseOf(log.model, records),
      reward: reward ?? earlier?.reward,
      role: role ?? earlier?.role ?? askedAs,
      train: !frozen && (train ?? earlier?.train ?? true),
      frozen,
      info: earlier?.info ? { ...earlier.info, ...info } : (info ?? undefined),
      records,
    });
  }
  for (const { role, train, records } of turns.values()) {
    if (train && role !== (records[0].role ?? DEFAULT_ROLE)) log.onRelabel?.(records[0], role);
  }
  return [...turns.values()];
}

/** Every call so far, as copies that an agent is free to edit. */
export function turnsSoFar(log: TurnLog): EpisodeTurn[] {
  return checkTurns(log).map(({ messages, response, role, frozen }) =>
    copyData({ messages, response, ...(role !== DEFAULT_ROLE && { role }), ...(frozen && { frozen }) }),
  );
}

function choicesOf(log: TurnLog, responseId: string): CompletionRecord[] {
  const records: CompletionRecord[] = [];
  for (let record = log.record(responseId, 0); record; record = log.record(responseId, records.length)) {
    records.push(record);
  }
  return records;
}

/** The response whose choices these records are. */
export function responseOf(model: string, records: readonly CompletionRecord[]): EpisodeTurn["response"] {
  const { role, frozen } = records[0];
  return {
    id: records[0].id,
    object: "chat.completion",
    // The clock would make two equal runs differ.
    created: 0,
    model: modelNameFor(model, { role, frozen }),
    choices: records.map((record) => ({
      index: record.choice,
      message: record.reply,
      finish_reason: record.finishReason,
      logprobs: null,
    })),
    usage: usageOf(records),
  };
}
