import type { NativeModel } from "../engine/addon.js";
import type { Job } from "./job.js";

type Args<M extends keyof NativeModel> = Parameters<NativeModel[M]>;
type Result<M extends keyof NativeModel> = Awaited<ReturnType<NativeModel[M]>>;

const EXCHANGING: readonly (keyof NativeModel)[] = [
  "sample",
  "score",
  "values",
  "step",
  "publish",
  "gatherWeights",
];

/** The native models that a job's ranks hold under one id. */
export class RemoteModel {
  readonly id: number;
  /** Whether the last call that touched sharded weights left them whole. */
  isGathered = false;

  constructor(readonly job: Job) {
    this.id = job.newId();
  }

  /** Makes one call on these ranks, each with its own arguments. Equal ones should be one array. */
  each<M extends keyof NativeModel>(
    ranks: readonly number[],
    method: M,
    argsOf: (rank: number) => Args<M>,
  ): Promise<Result<M>[]> {
    if (EXCHANGING.includes(method) && method !== "sample") this.isGathered = method === "gatherWeights";
    const calls = new Map<Args<M>, readonly [number, M, Args<M>]>();
    const callOf = (rank: number) => {
      const args = argsOf(rank);
      const call = calls.get(args) ?? [this.id, method, args];
      calls.set(args, call);
      return call;
    };
    return this.job.call(ranks, "invoke", callOf, EXCHANGING.includes(method)) as Promise<Result<M>[]>;
  }

  /** Makes the same call on these ranks, and returns the first one's result. */
  async on<M extends keyof NativeModel>(
    ranks: readonly number[],
    method: M,
    ...args: Args<M>
  ): Promise<Result<M>> {
    return (await this.each(ranks, method, () => args))[0];
  }

  /** The same, on every rank. */
  all<M extends keyof NativeModel>(method: M, ...args: Args<M>): Promise<Result<M>> {
    return this.on(this.job.ranks, method, ...args);
  }

  /** For a call that tidies up. There is nothing to tidy in a lost job, and its error would hide the first. */
  async unlessLost(call: Promise<unknown>): Promise<void> {
    await call.catch((error) => {
      if (!this.job.lost.aborted) throw error;
    });
  }
}
