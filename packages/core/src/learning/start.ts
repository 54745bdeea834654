import { messageOf } from "../errors.js";
import { DEFAULT_RANK, gateOptions, learnerOptions } from "../options/learn-groups.js";
import { pickOptions } from "../options/parse.js";
import { checkPrompts } from "../planning/check-prompts.js";
import { optionScrubber } from "../run/marked-options.js";
import type { ServedModels, ServerExtension } from "../serving/contracts.js";
import { gauge, type Reading, total } from "../serving/readings.js";
import { type Recorder, type TrafficReader, tokenizerDigest } from "../traffic/index.js";
import { modelsOf, type Trainer } from "../training/trainer.js";
import { Inbox } from "./inbox.js";
import { Journal } from "./journal.js";
import { Learner } from "./learner.js";
import { Pacer } from "./pacer.js";
import type { LearningPlan } from "./plan.js";
import { cursorsSchema, firstState, LearnerCheckpoint, type LearnerState } from "./state.js";
import { Versions } from "./versions/index.js";

/** What learning takes from its server. */
interface LearningServer {
  /** Loaded as the plan says. Its policy is the candidate, which must not be served. */
  readonly trainer: Trainer;
  /** The `model` of the responses to learn from. */
  readonly name: string;
  readonly recorder: Pick<Recorder, "reader">;
  /** How many of the clients' requests are running or waiting. */
  activeRequests(): number;
}

/** The live version, and the learner that replaces it. */
export interface Learning {
  readonly models: ServedModels;
  readonly extension: ServerExtension;
}

/** Loads the live version, and goes on learning from where the folder's last learner stopped. */
export async function startLearning(plan: LearningPlan, server: LearningServer): Promise<Learning> {
  const { options, hooks, directory } = plan;
  const { trainer, name } = server;
  const { reader } = server.recorder;
  await checkPrompts(plan.workload, trainer, hooks);
  const versions = await startVersions(plan, server);
  const checkpoint = new LearnerCheckpoint(directory, trainer);
  let resumed: LearnerState;
  let journal: Journal;
  try {
    resumed = await resume(checkpoint, versions, reader, hooks.onWarning);
    const shown = { ...pickOptions({ ...learnerOptions, ...gateOptions }, options), modelPath: name };
    const scrub = optionScrubber(trainer.registry);
    journal = await Journal.open({ directory, hooks, scrub, options: { ...shown, algo: "serve --learn" } });
  } catch (error) {
    await versions.close();
    throw error;
  }

  const stopping = new AbortController();
  const { signal } = stopping;
  const stop = () => stopping.abort(new Error("Learning has stopped."));
  journal.onStopRequest(() => {
    journal.say("Learning has been stopped until the next start, and serving goes on");
    stop();
  });
  const pacer = new Pacer(options.learnShare, server.activeRequests, signal);
  const tokenizer = tokenizerDigest(trainer.getTokenizer());
  const inbox = new Inbox(reader, { ...options, model: name, tokenizer }, resumed.cursors);
  // After a kill, the log is ahead of the checkpoint, and what it says did happen.
  const state = { ...resumed, step: Math.max(resumed.step, journal.step) };
  const parts = { plan, trainer, versions, reader, inbox, checkpoint, journal, pacer, signal };
  journal.say(`Version ${versions.live.number} is live. Learning after step ${state.step}, in ${directory}`);
  const stopped = new Learner(parts, state)
    .run()
    .then(() => journal.close())
    .catch((error: unknown) => hooks.onWarning(`Learning has ended: ${messageOf(error)}`));

  const extension: ServerExtension = {
    routes: versions.routes,
    onResponse: () => pacer.sawClient(),
    readings: () => [...versions.readings(), ...journal.readings(), ...loadReadings(inbox, pacer)],
    onDrain: stop,
    async close() {
      stop();
      await stopped;
      await versions.close();
    },
  };
  return { models: versions, extension };
}

async function startVersions({ store, options, hooks }: LearningPlan, { trainer, name }: LearningServer) {
  const models = modelsOf(trainer);
  const { adapter } = models.source;
  // A saved adapter has its own size, and the options cannot differ from it.
  const { loraRank = DEFAULT_RANK, loraAlpha = 2 * loraRank } = options;
  const quantize = options.quantize ?? adapter?.quantize ?? "none";
  return Versions.start(store, {
    name,
    source: models.source,
    base: await models.base(),
    settings: { quantize, ...(!adapter && { loraRank, loraAlpha }) },
    save: (directory) => trainer.saveCheckpoint(directory),
    onWarning: hooks.onWarning,
  });
}

async function resume(
  checkpoint: LearnerCheckpoint,
  versions: Versions,
  reader: TrafficReader,
  warn: (text: string) => void,
): Promise<LearnerState> {
  const restored = await checkpoint.restore(warn);
  // With no checkpoint to say that a rollback was followed, it is followed again, or else the traffic that
  // it undid would be learned anew.
  const first = firstState(reader.id, isBehindNewest(versions) ? 0 : versions.rollbacks);
  const state = restored ?? first;
  // A kill may have come between a promotion and the next checkpoint.
  const known = [state.cursors, cursorsSchema.safeParse(versions.live.state).data ?? first.cursors];
  const end = await reader.end();
  const furthest = (kind: "rated" | "unrated") =>
    Math.min(end, Math.max(0, ...known.filter(({ store }) => store === reader.id).map((each) => each[kind])));
  return { ...state, cursors: { store: reader.id, rated: furthest("rated"), unrated: furthest("unrated") } };
}

/** Whether a later version has been live, which only a rollback brings about. */
function isBehindNewest(versions: Versions): boolean {
  const later = versions.list().filter(({ number }) => number > versions.live.number);
  return later.some(({ status }) => status === "stored" || status === "pruned");
}

function loadReadings({ backlog, skipped }: Inbox, { workedSeconds }: Pacer): Reading[] {
  return [
    gauge("learn_backlog", "Episodes that wait to be trained on", backlog),
    total("learn_skipped_total", "Episodes that the backlog had no room for", skipped),
    total("learn_seconds_total", "The time spent on steps and gates", workedSeconds),
  ];
}
