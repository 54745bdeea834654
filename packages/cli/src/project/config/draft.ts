import type { Setting } from "./settings.js";

/** Where in the file an option's value comes from. */
export interface Origin {
  readonly name: string;
  readonly line: number;
  /** The key's value, if the option's is another: `loss_fn: ppo` is `--algo grpo`. */
  readonly written?: string;
}

/** The options of a run while they are put together, each with its place in the file if it has one. */
export class Draft {
  readonly values: Record<string, unknown> = {};
  readonly origins = new Map<string, Origin>();

  /** Sets an option because of a key. */
  set(option: string, value: unknown, { name, tree, value: own }: Setting): void {
    if (value === undefined) return;
    const isDerived = typeof own === "string" && value !== own;
    this.values[option] = value;
    this.origins.set(option, { name, line: tree.line, written: isDerived ? own : undefined });
  }

  /** Unsets options, and returns the keys that had set them. */
  drop(options: readonly string[]): string[] {
    const names = options.flatMap((option) => this.origins.get(option)?.name ?? []);
    for (const option of options) {
      delete this.values[option];
      this.origins.delete(option);
    }
    return [...new Set(names)];
  }
}
