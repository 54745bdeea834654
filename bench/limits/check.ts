/** What the command line may set for the checks. */
export interface CheckSettings {
  readonly threads?: number;
  /** A model for `engine-share`, in place of the random one. */
  readonly ckpt?: string;
  /** Runs `lora` and `qlora-8b` on two small layers and `large-data` on few rows, to try them out. */
  readonly quick?: boolean;
}

/** A measured value and the bound that it must keep. */
export interface Reading {
  readonly what: string;
  readonly value: number;
  readonly unit: string;
  readonly must: "at most" | "at least";
  readonly bound: number;
  /** The sizes and figures behind the value. */
  readonly detail: string;
}

/** One check. It has a process to itself, so that no other affects its memory. */
export type Check = (settings: CheckSettings) => Promise<Reading[]>;

/** Each check's module, by the name that `--only` takes. */
export const CHECKS: Readonly<Record<string, () => Promise<{ check: Check }>>> = {
  "long-sequence": () => import("./long-sequence.js"),
  branches: () => import("./branches.js"),
  scaling: () => import("./scaling.js"),
  "steady-memory": () => import("./steady-memory.js"),
  "adapter-churn": () => import("./adapter-churn.js"),
  stalls: () => import("./stalls.js"),
  "engine-share": () => import("./engine-share.js"),
  conversation: () => import("./conversation.js"),
  "waiting-tools": () => import("./waiting-tools.js"),
  "large-data": () => import("./large-data.js"),
  lora: () => import("./lora.js"),
  ranks: () => import("./ranks.js"),
  "qlora-8b": () => import("./qlora-8b.js"),
};

/** The checks that run only when `--only` names them, for the memory, the time or the MPI that they take. */
export const OPT_IN: readonly string[] = ["ranks", "qlora-8b"];

/** Whether a value keeps its bound. NaN never does. */
export function holds({ value, must, bound }: Reading): boolean {
  return must === "at most" ? value <= bound : value >= bound;
}
