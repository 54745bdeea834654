import type { CommandModel } from "../commands/command-model.js";
import type { Hooks } from "../commands/hooks.js";
import type { Resources } from "../commands/resources.js";
import { RunState } from "../episodes/run-state.js";
import { type CheckSetting, RowWarnings } from "../episodes/task-check.js";
import { ProblemList } from "../problems/problem-list.js";

/** What the checks of one command's input share. They add to its problems, and go on where they can. */
export class Checking implements CheckSetting {
  readonly problems = new ProblemList();
  /** What could not be checked. */
  readonly notes: string[] = [];
  readonly rowWarnings: RowWarnings;
  readonly warn: CheckSetting["warn"];
  readonly signal: AbortSignal;

  constructor(
    readonly model: CommandModel,
    readonly resources: Resources,
    readonly hooks: Required<Hooks>,
    private readonly onlyChecks = false,
  ) {
    const warnOnce = RunState.of(model.registry).warner(hooks.onWarning);
    this.rowWarnings = new RowWarnings((text) => warnOnce(text));
    this.warn = this.rowWarnings.warn;
    this.signal = hooks.signal;
  }

  /** Whether nothing may connect to a server. A command that is sure to fail has no reason to. */
  get offline(): boolean {
    return this.onlyChecks || this.problems.count > 0;
  }
}
