import { resolve } from "node:path";
import { Column } from "../data/column.js";
import { type TrainOptions, trainOptions } from "../options/commands.js";
import { OptionError } from "../options/parse.js";
import type { Checking } from "../planning/checking.js";
import { digestOf } from "../run/identity.js";
import { type TrafficEpisode, TrafficReader } from "../traffic/index.js";
import { endOf, hasFeedback, stalenessAt } from "./choose.js";
import { Snapshot } from "./snapshot.js";

/** Which episodes of which store. */
export interface TrafficChoice extends Pick<TrainOptions, "trafficModel" | "maxAgeHours" | "maxVersionLag"> {
  readonly directory: string;
  /** True if there are rewards to score the episodes that have no feedback. */
  readonly takesUnrated: boolean;
}

const PROGRESS_EPISODES = 2 ** 12;
const MOST_NAMES = 10;

/** Equal for choices that would take the same episodes from a store. */
export function digestOfChoice(choice: TrafficChoice): string {
  const { directory, trafficModel, maxAgeHours, maxVersionLag, takesUnrated } = choice;
  return digestOf([[resolve(directory), trafficModel, maxAgeHours, maxVersionLag, takesUnrated]]);
}

/** An empty snapshot that lasts as long as the command. */
export function newSnapshot({ resources }: Checking, choice?: string): Snapshot {
  const snapshot = new Snapshot(choice);
  resources.defer(async () => snapshot.close());
  return snapshot;
}

/** Copies the chosen episodes, as the store is now, and says what it left out. It refuses to take none. */
export async function takeSnapshot(checking: Checking, choice: TrafficChoice): Promise<Snapshot> {
  const { signal, onProgress, onWarning } = checking.hooks;
  const { directory: path, trafficModel, takesUnrated } = choice;
  const reader = await TrafficReader.open(path, onWarning);
  const until = await reader.end();
  const leftOut = new Map<string, number>();
  const leaveOut = (reason: string) => leftOut.set(reason, (leftOut.get(reason) ?? 0) + 1);

  const usable = newSnapshot(checking, digestOfChoice(choice));
  const [times, versions] = [new Column(), new Column()];
  const served = new Set<string>();
  const used = new Set<string>();
  // The store's own newest, and not the clock, so that the same store always gives the same run.
  let newest = { time: -Infinity, weightVersion: 0 };
  let rows = 0;
  for await (const whole of reader.episodes({ until })) {
    signal.throwIfAborted();
    if (++rows % PROGRESS_EPISODES === 0) onProgress({ kind: "rows", path, rows });
    for (const { model } of whole.responses) served.add(model);
    const episode = ofModels(whole, trafficModel);
    const end = episode && endOf(episode);
    // Feedback changes the order of episodes, so that cannot settle a tie in time.
    if (end && (end.time - newest.time || end.weightVersion - newest.weightVersion) > 0) newest = end;
    if (!episode || !end) leaveOut("of other models");
    else if (!takesUnrated && !hasFeedback(episode)) leaveOut("without feedback");
    else {
      usable.add(episode);
      times.push(end.time);
      versions.push(end.weightVersion);
      for (const { model } of episode.responses) used.add(model);
    }
  }
  checkModels(choice, served, used);

  let snapshot = usable;
  if (choice.maxAgeHours !== undefined || choice.maxVersionLag !== undefined) {
    snapshot = newSnapshot(checking, usable.choice);
    for (let row = 0; row < times.length; row++) {
      const reason = stalenessAt({ time: times.get(row), weightVersion: versions.get(row) }, newest, choice);
      if (reason) leaveOut(reason);
      else snapshot.add(usable.at(row));
    }
    usable.close();
  }

  const { length } = snapshot.tasks;
  const reasons = [...leftOut].map(([reason, count]) => `${count} ${reason}`).join(", ");
  if (length === 0) throw nothingToTrainOn(path, reasons, leftOut.has("without feedback"));
  if (reasons) onWarning(`Training on ${length} of the ${rows} episodes in ${path}. Left out: ${reasons}.`);
  return snapshot;
}

/** The episode without other models' responses, which are then only part of its prompts. */
function ofModels(episode: TrafficEpisode, names: readonly string[]): TrafficEpisode | undefined {
  const responses = episode.responses.filter(({ model }) => names.length === 0 || names.includes(model));
  return responses.length > 0 ? { ...episode, responses } : undefined;
}

/** Adapters on one server mostly have different jobs, whose rewards one baseline should not mix unasked. */
function checkModels({ directory, trafficModel }: TrafficChoice, served: Set<string>, used: Set<string>) {
  const listed = (names: Set<string>) => {
    const shown = [...names].sort().map((name) => JSON.stringify(name));
    return shown.slice(0, MOST_NAMES).join(", ") + (shown.length > MOST_NAMES ? " and more" : "");
  };
  const unknown = trafficModel.find((name) => !served.has(name));
  if (unknown !== undefined && served.size > 0) {
    throw new OptionError(
      trainOptions,
      (name) =>
        `${directory} has no response of ${name("trafficModel")} ${unknown}. It has: ${listed(served)}.`,
    );
  }
  if (trafficModel.length > 0 || used.size < 2) return;
  throw new OptionError(
    trainOptions,
    (name) =>
      `${directory} has the traffic of several models: ${listed(used)}. Name the one to learn from with ` +
      `${name("trafficModel")}, which can be given more than once.`,
  );
}

function nothingToTrainOn(path: string, reasons: string, lacksFeedback: boolean): OptionError {
  return new OptionError(trainOptions, (name) => {
    if (!reasons) return `${name("fromTraffic")} ${path} holds no episodes. Record some with serve --record.`;
    const advice = ` Send rewards to POST /v1/feedback, or score the episodes with ${name("rewardFnPath")}.`;
    const problem = `${name("fromTraffic")} ${path} has no episode to train on: ${reasons}.`;
    return lacksFeedback ? problem + advice : problem;
  });
}
