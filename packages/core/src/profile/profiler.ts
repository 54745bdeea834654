import type { ModelHandle } from "../contracts/backend.js";
import type { EnginePhaseProfile, OpProfile } from "../contracts/profile.js";
import { type Activity, Stopwatch, type Timer } from "./timer.js";

/** A phase, a part of one, or an op. */
export interface ProfileEntry {
  readonly name: string;
  readonly seconds: number;
  readonly calls?: number;
  /** The rows that the engine ran. */
  readonly tokens?: number;
  /** The most memory that any one model held, not counting its KV caches. */
  readonly peakBytes?: number;
  /** What it consists of. The last may be `other`: the time that the rest do not account for. */
  readonly parts?: readonly ProfileEntry[];
}

/** Where the time went since the last profile. */
export interface Profile {
  readonly seconds: number;
  /** The time during which the engine was computing. Without an op profile, that in calls to the backend. */
  readonly engineSeconds: number;
  /** These two need a backend that has an op profile. */
  readonly prefilledTokens?: number;
  readonly decodedTokens?: number;
  /** `rollout`, `training`, `saving` and `other`, less those that did not happen. */
  readonly phases: readonly ProfileEntry[];
}

/** Each phase, with the parts that it is shown in. */
const PHASES = {
  rollout: ["prefill", "decode", "sampling", "templates and tokenizing", "grammars", "rewards"],
  training: ["loss", "forward", "forward+backward", "optimizer"],
  saving: [],
};
/** The calls to a backend. Its own account of them, if it has one, is used instead. */
const BACKEND_CALLS: readonly Activity[] = ["sampling", "forward", "forward+backward", "optimizer"];

/** Times a Trainer's work, and joins that with the backend's account of its own. */
export class Profiler {
  private readonly stopwatches = new Map<Activity, Stopwatch>();
  private since: number;

  constructor(private readonly now: () => number = () => performance.now()) {
    this.since = now();
  }

  readonly time: Timer = (activity, work) => {
    const stopwatch = this.stopwatches.get(activity) ?? new Stopwatch(this.now);
    this.stopwatches.set(activity, stopwatch);
    return stopwatch.time(work);
  };

  /** Returns the profile since the last call, and starts another. */
  async take(models: readonly Pick<ModelHandle, "takeProfile">[]): Promise<Profile> {
    const accounts = await Promise.all(models.map((model) => model.takeProfile?.()));
    const engine = accounts.some(Boolean)
      ? addUp(
          accounts.flatMap((phases) => phases ?? []),
          addPhases,
        )
      : undefined;
    const entries = new Map<string, ProfileEntry>();
    for (const [name, stopwatch] of this.stopwatches) {
      const timing = stopwatch.take();
      if (engine && BACKEND_CALLS.includes(name)) continue;
      if (timing.calls > 0 || timing.seconds > 0) entries.set(name, { name, ...timing });
    }
    for (const phase of engine ?? []) entries.set(phase.name, withOps(phase));
    const named = (names: readonly string[]) => names.flatMap((name) => entries.get(name) ?? []);
    const phases = Object.entries(PHASES).flatMap(([name, partNames]): ProfileEntry[] => {
      const parts = named(partNames);
      // A caller who uses `trainer.model` directly runs a phase's parts outside it.
      const seconds = entries.get(name)?.seconds ?? secondsOf(parts);
      if (parts.length > 0) return [{ name, seconds, parts: withOther(parts, seconds) }];
      return entries.has(name) ? [{ name, seconds }] : [];
    });

    const now = this.now();
    const seconds = (now - this.since) / 1000;
    this.since = now;
    const tokensOf = (name: string) => entries.get(name)?.tokens ?? 0;
    return {
      seconds,
      engineSeconds: secondsOf(engine ?? named(BACKEND_CALLS)),
      ...(engine && { prefilledTokens: tokensOf("prefill"), decodedTokens: tokensOf("decode") }),
      phases: withOther(phases, seconds),
    };
  }
}

/** Joins the entries that have one name, which come from different models. */
function addUp<Entry extends OpProfile>(
  entries: readonly Entry[],
  add: (a: Entry, b: Entry) => Entry,
): Entry[] {
  const byName = new Map<string, Entry>();
  for (const entry of entries) {
    const earlier = byName.get(entry.name);
    byName.set(entry.name, earlier ? add(earlier, entry) : entry);
  }
  return [...byName.values()];
}

function addOps(a: OpProfile, b: OpProfile): OpProfile {
  return { name: a.name, seconds: a.seconds + b.seconds, calls: a.calls + b.calls };
}

function addPhases(a: EnginePhaseProfile, b: EnginePhaseProfile): EnginePhaseProfile {
  return {
    ...addOps(a, b),
    name: a.name,
    tokens: a.tokens + b.tokens,
    peakBytes: Math.max(a.peakBytes, b.peakBytes),
    ops: addUp([...a.ops, ...b.ops], addOps),
  };
}

function withOps({ ops, tokens, ...phase }: EnginePhaseProfile): ProfileEntry {
  const parts = ops.toSorted((a, b) => b.seconds - a.seconds);
  return {
    ...phase,
    ...(tokens > 0 && { tokens }),
    ...(parts.length > 0 && { parts: withOther(parts, phase.seconds) }),
  };
}

/** JavaScript runs while the engine does, so parts can add up to more than their whole. */
function withOther(parts: readonly ProfileEntry[], seconds: number): ProfileEntry[] {
  return [...parts, { name: "other", seconds: Math.max(0, seconds - secondsOf(parts)) }];
}

function secondsOf(entries: readonly { readonly seconds: number }[]): number {
  return entries.reduce((sum, { seconds }) => sum + seconds, 0);
}
