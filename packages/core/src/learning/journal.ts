import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { writeAtomically } from "../atomic-file.js";
import type { Hooks } from "../commands/hooks.js";
import { messageOf } from "../errors.js";
import { refuseNewerFormat } from "../format-version.js";
import { parseJsonObject } from "../json-text.js";
import { RECORD_FILE } from "../run/layout.js";
import { RunLock } from "../run/lock.js";
import { RunLogs } from "../run/logs.js";
import { lastMetrics } from "../run/metrics-file.js";
import { FORMAT_VERSION, type RunRecord, type RunState } from "../run/record.js";
import { gauge, type Reading, totalsBy } from "../serving/readings.js";
import type { Comparison } from "./verdict.js";

const STAGES = ["traffic", "reward", "step", "episode", "gate", "disk"] as const;

/** The part of learning that failed. */
export type Stage = (typeof STAGES)[number];

/** A line of the learner's `metrics.jsonl`, which has the numbers of the step's update and batch too. */
export interface LearnerMetrics {
  readonly step: number;
  readonly reward?: number;
  readonly trainedEpisodes?: number;
  /** How many episodes were left out, for each reason. */
  readonly dropped?: Readonly<Record<string, number>>;
  readonly gate?: Comparison;
  /** Why a gate that was due has no result. */
  readonly evalErrors?: { readonly gate: string };
}

/** What the journal is given. */
interface JournalSetup {
  readonly directory: string;
  /** What the dashboard shows of the run. None may be secret. */
  readonly options: RunRecord["options"];
  readonly hooks: Required<Hooks>;
  scrub(text: string): string;
}

/** Tells what the learner does: in the log, `/metrics`, and a folder that the dashboard reads as a run. */
export class Journal {
  private readonly startedAt = new Date().toISOString();
  private readonly failures = new Map<string, number>(STAGES.map((stage) => [stage, 0]));
  private readonly gates = new Map(["passed", "undecided", "rejected", "failed"].map((each) => [each, 0]));
  private readonly episodes = new Map([["trained", 0]]);
  private readonly lastTold = new Map<Stage, string>();
  private readonly warned = new Set<string>();
  private reward?: number;
  private gate?: Comparison;
  /** True after a write that failed, which may have left half a line. */
  private isTorn = true;

  private constructor(
    private readonly setup: JournalSetup,
    private readonly lock: RunLock,
    /** The last step that has been logged. */
    public step: number,
  ) {}

  /** Goes on from the folder's last line. */
  static async open(setup: JournalSetup): Promise<Journal> {
    const path = join(setup.directory, RECORD_FILE);
    const record = parseJsonObject(await readFile(path, "utf8").catch(() => ""));
    refuseNewerFormat(record, path, FORMAT_VERSION);
    const lock = await RunLock.acquire(setup.directory);
    const [last] = await lastMetrics(setup.directory, 1);
    const journal = new Journal(setup, lock, last?.step ?? 0);
    await journal.writeRecord("running");
    return journal;
  }

  /** Calls `stop` when `espalier stop` is given the folder. */
  onStopRequest(stop: () => void): void {
    this.lock.onStopRequest(stop);
  }

  say(text: string): void {
    this.setup.hooks.onProgress({ kind: "learning", text });
  }

  warnOnce(text: string): void {
    if (!this.warned.has(text)) this.setup.hooks.onWarning(text);
    this.warned.add(text);
  }

  /** Counts a failure and returns its message. One that only repeats its stage's last is not logged again. */
  fail(stage: Stage, error: unknown): string {
    add(this.failures, stage, 1);
    const text = this.setup.scrub(messageOf(error));
    if (this.lastTold.get(stage) !== text) {
      this.setup.hooks.onWarning(`Learning failed (${stage}), and serving goes on: ${text}`);
    }
    this.lastTold.set(stage, text);
    return text;
  }

  /** Logs a step. It never throws. */
  async log(metrics: LearnerMetrics): Promise<void> {
    const { step, reward, trainedEpisodes = 0, dropped = {}, gate, evalErrors } = metrics;
    for (const [outcome, count] of Object.entries({ ...dropped, trained: trainedEpisodes })) {
      add(this.episodes, outcome, count);
    }
    if (gate || evalErrors) add(this.gates, gate?.verdict ?? "failed", 1);
    this.reward = reward ?? this.reward;
    this.gate = gate ?? this.gate;
    const logs = new RunLogs(this.setup.directory);
    try {
      if (this.isTorn) await logs.cutAfter(this.step);
      this.isTorn = true;
      const line = { ...metrics, time: new Date().toISOString() };
      await logs.append(line, []);
      this.isTorn = false;
    } catch (error) {
      this.fail("disk", error);
    }
    this.step = step;
    await this.writeRecord("running");
  }

  readings(): Reading[] {
    const known = (name: string, help: string, value?: number) =>
      value === undefined ? [] : [gauge(name, help, value)];
    return [
      ...known("learn_step", "The learner's last step", this.step),
      ...known("learn_reward", "The mean reward of the last batch", this.reward),
      ...known("learn_gate_reward", "The candidate's mean reward at the last gate", this.gate?.reward),
      ...known(
        "learn_gate_live_reward",
        "The live version's mean reward at the last gate",
        this.gate?.liveReward,
      ),
      ...totalsBy("learn_episodes_total", "Episodes trained on, or why not", "outcome", this.episodes),
      ...totalsBy("learn_gates_total", "Gates, by their verdict", "verdict", this.gates),
      ...totalsBy("learn_failures_total", "Failures in learning, by where", "stage", this.failures),
    ];
  }

  /** Marks the run as stopped, and lets the folder go. */
  async close(): Promise<void> {
    await this.writeRecord("stopped");
    await this.lock.release();
  }

  private async writeRecord(state: RunState): Promise<void> {
    const { step, startedAt, setup } = this;
    const record: RunRecord = {
      ...{ formatVersion: FORMAT_VERSION, state, step, startedAt, options: setup.options },
      totalSteps: Math.max(step, 1),
      writer: this.lock.id,
      templateDate: startedAt.slice(0, 10),
      digests: { tasks: "", files: {} },
    };
    const text = `${JSON.stringify(record, null, 2)}\n`;
    await writeAtomically(join(setup.directory, RECORD_FILE), [Buffer.from(text)]).catch((error: unknown) => {
      this.fail("disk", error);
    });
  }
}

function add(counts: Map<string, number>, key: string, count: number): void {
  counts.set(key, (counts.get(key) ?? 0) + count);
}
