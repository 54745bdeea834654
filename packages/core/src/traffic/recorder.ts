import { errorCode } from "../atomic-file.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import { completeHooks, type Hooks } from "../commands/hooks.js";
import { InputError, messageOf } from "../errors.js";
import { OptionError, type OptionsOutput } from "../options/parse.js";
import { recordOptions } from "../options/record-groups.js";
import { ApiError } from "../proxy/api-error.js";
import type { Route, RouteRequest, ServedResponse, ServerExtension } from "../serving/contracts.js";
import { gauge, type Reading, total } from "../serving/readings.js";
import { tokenizerDigest } from "./episode.js";
import { isDiskFull } from "./file-access.js";
import type { TrafficReader } from "./reader.js";
import { NotRecordedError, TrafficWriter } from "./writer.js";

const MAINTENANCE_MS = 60_000;
const WARNING_MS = 60_000;
/** How long a stalled disk may hold a response's end back. */
const PATIENCE_MS = 1000;
const SHOWN_CHARACTERS = 100;

const COUNTERS = {
  recorded_responses_total: "Responses that were stored",
  unrecorded_responses_total: "Responses that were served, but could not be stored",
  feedback_total: "Rewards that were stored and acknowledged",
  deleted_episodes_total: "Episodes that were deleted on request",
};

/** Opens the store of `--record`, if that was given. Throws an `InputError` if the folder cannot be used. */
export async function openRecorder(
  options: Partial<OptionsOutput<typeof recordOptions>>,
  given: Hooks,
): Promise<Recorder | undefined> {
  const { record, recordMaxDays: maxDays, recordMaxGb: maxGb, recordMaxResponses: maxResponses } = options;
  if (record === undefined) {
    const idle = (["recordMaxDays", "recordMaxGb", "recordMaxResponses"] as const).find(
      (key) => options[key] !== undefined,
    );
    if (idle === undefined) return undefined;
    throw new OptionError(recordOptions, (name) => `${name(idle)} needs ${name("record")}.`);
  }
  const hooks = completeHooks(given);
  const writer = await TrafficWriter.open(record, { maxDays, maxGb, maxResponses }, hooks).catch(
    (error: unknown) => {
      if (error instanceof InputError || errorCode(error) === undefined) throw error;
      throw new OptionError(
        recordOptions,
        (name) => `Cannot record to ${record} (${messageOf(error)}). Check ${name("record")}.`,
      );
    },
  );
  await writer.maintain();
  return new Recorder(record, writer, hooks.onWarning);
}

/** The part of a server that stores its responses, takes their rewards and deletes them. */
export class Recorder implements ServerExtension {
  readonly routes: readonly Route[] = [
    { method: "POST", path: "/v1/feedback", answer: ({ body }) => this.takeFeedback(body) },
    { method: "DELETE", path: "/v1/episodes/:id", answer: ({ params }) => this.deleteEpisode(params.id) },
  ];
  readonly reader: TrafficReader;
  private readonly counts = new Map<keyof typeof COUNTERS, number>();
  private readonly maintenance: NodeJS.Timeout;
  private tokenizer = "";
  private warnedAt = -Infinity;

  constructor(
    readonly directory: string,
    private readonly writer: TrafficWriter,
    private readonly onWarning: (text: string) => void,
  ) {
    this.reader = writer.reader;
    const maintain = () => writer.maintain().catch((error) => onWarning(`${directory}: ${messageOf(error)}`));
    this.maintenance = setInterval(maintain, MAINTENANCE_MS).unref();
  }

  /** Names the tokenizer that the token ids belong to. It must come before the first response. */
  useTokenizer(tokenizer: Pick<ChatTokenizer, "vocabulary">): void {
    this.tokenizer = tokenizerDigest(tokenizer);
  }

  /** It never fails: a response that cannot be stored is still served. */
  onResponse({ id, episodeId, lease, choices }: ServedResponse): Promise<void> {
    const { name: model, fingerprint, weightVersion } = lease;
    const response = { id, episodeId, model, fingerprint, weightVersion, tokenizer: this.tokenizer, choices };
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, PATIENCE_MS);
      void this.writer
        .record(response)
        .then(
          () => this.count("recorded_responses_total"),
          (error: unknown) => this.noteUnrecorded(error),
        )
        .finally(() => {
          clearTimeout(timer);
          resolve();
        });
    });
  }

  readings(): Reading[] {
    const counts: ReadonlyMap<string, number> = this.counts;
    return [
      ...Object.entries(COUNTERS).map(([name, help]) => total(name, help, counts.get(name) ?? 0)),
      gauge("recorded_bytes", "The size of the traffic store", this.writer.bytes),
    ];
  }

  close(): Promise<void> {
    clearInterval(this.maintenance);
    return this.writer.close();
  }

  private async takeFeedback(body: RouteRequest["body"]): Promise<object> {
    const { id, reward } = readFeedback(body);
    const target = await this.writer.feedback(id, reward).catch(throwStorageError);
    if (!target) throw notFound(id);
    this.count("feedback_total");
    return { object: "feedback", id, target, reward };
  }

  private async deleteEpisode(id: string): Promise<object> {
    const responses = await this.writer.delete(id).catch(throwStorageError);
    if (responses === 0) throw notFound(id);
    this.count("deleted_episodes_total");
    return { object: "episode.deleted", id, deleted: true, responses };
  }

  private count(name: keyof typeof COUNTERS): void {
    this.counts.set(name, (this.counts.get(name) ?? 0) + 1);
  }

  private noteUnrecorded(error: unknown): void {
    this.count("unrecorded_responses_total");
    if (performance.now() - this.warnedAt < WARNING_MS) return;
    this.warnedAt = performance.now();
    this.onWarning(`Responses are served, but not stored in ${this.directory}: ${messageOf(error)}`);
  }
}

function readFeedback({ id, reward, ...rest }: RouteRequest["body"]): { id: string; reward: number } {
  const unknown = Object.keys(rest).at(0)?.slice(0, SHOWN_CHARACTERS);
  if (unknown !== undefined) {
    const message = `Feedback has an id and a reward, and no ${JSON.stringify(unknown)}.`;
    throw new ApiError(400, "unknown_parameter", message, unknown);
  }
  const invalid = (param: string, value: unknown, demand: string) => {
    const code = value === undefined ? "missing_required_parameter" : "invalid_value";
    return new ApiError(400, code, `${param} must be ${demand}.`, param);
  };
  if (typeof id !== "string" || id === "") throw invalid("id", id, "the id of a response or an episode");
  // Training works in float32.
  if (typeof reward !== "number" || !Number.isFinite(Math.fround(reward))) {
    throw invalid("reward", reward, "a finite number");
  }
  return { id, reward };
}

function notFound(id: string): ApiError {
  const message =
    `No response or episode has the id ${JSON.stringify(id.slice(0, SHOWN_CHARACTERS))}. ` +
    "A response is recorded once it is complete, and kept until it is deleted or passes the retention limit.";
  return new ApiError(404, "not_found", message, "id");
}

/** A system error's message has the server's paths, which are not for clients. */
function throwStorageError(error: unknown): never {
  if (error instanceof NotRecordedError)
    throw new ApiError(507, "response_not_recorded", error.message, "id");
  if (isDiskFull(error)) {
    throw new ApiError(507, "insufficient_storage", "The server's disk is full. Send this again later.");
  }
  throw new ApiError(
    500,
    "storage_error",
    `The traffic store failed (${errorCode(error) ?? messageOf(error)}).`,
  );
}
