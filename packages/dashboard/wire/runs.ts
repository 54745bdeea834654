/** A run as the page knows it. */
export interface RunEntry {
  /** Its folder's name, which stands for it in URLs. */
  readonly id: string;
  readonly name: string;
  readonly state: "running" | "finished" | "stopped" | "failed" | "died" | "unreadable";
  /** True while a running one reads its data and loads its model. */
  readonly loading?: boolean;
  readonly step: number;
  readonly totalSteps?: number;
  readonly startedAt?: string;
  readonly updatedAt?: string;
  readonly model?: string;
  readonly algo?: string;
  readonly description?: string;
  /** Why it failed, or why it cannot be read. */
  readonly error?: string;
  /** `mode` says whether a high value or a low one is good. */
  readonly best?: {
    readonly step: number;
    readonly metric: string;
    readonly value: number;
    readonly mode: "max" | "min";
  };
  /** From the last line of its metrics. */
  readonly reward?: number;
  readonly loss?: number;
  /** At the pace of its last steps, if it is running. */
  readonly secondsLeft?: number;
}

/** The answer to `api/runs`. */
export interface RunList {
  readonly folder: string;
  readonly runs: readonly RunEntry[];
}

/** The answer to `api/runs/:run/options`: each option's value as text, by its flag. */
export type RunOptions = readonly (readonly [flag: string, value: string])[];
