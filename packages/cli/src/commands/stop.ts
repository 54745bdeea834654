import { stopOptions } from "../../../core/src/host.js";
import { type StopConfig, type StopResult, stopRun } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";

/** `espalier stop` */
export const definition: CommandDefinition = {
  groups: () => ({ Stop: stopOptions }),
  argument: { usage: "<run>", key: "run", help: "A run's name or folder" },
  stopNotice: "No longer waiting. The run still stops.",
  async run(config: StopConfig, { hooks, print, say }) {
    const waiting = setTimeout(() => say("Waiting for the run to save its last whole step."), 1000);
    const result = await stopRun(config, hooks).finally(() => clearTimeout(waiting));
    const { name, state, wasRunning, error, checkpoints } = result;
    if (wasRunning && (state === "failed" || state === "died")) {
      const saved = checkpoints.length > 0 ? ` Its last checkpoint is of step ${checkpoints.at(-1)}.` : "";
      throw new Error(`${name} ${state} while it was stopping.${saved}${error ? `\n${error}` : ""}`);
    }
    print(result, summary(result));
  },
};

function summary({ name, state, wasRunning, loading, step, totalSteps, checkpoints }: StopResult): string {
  const place = `step ${step} of ${totalSteps}`;
  if (!wasRunning) {
    const past = state === "unreadable" ? "" : `: it ${state}${totalSteps > 0 ? ` at ${place}` : ""}`;
    return `${name} is not running${past}.`;
  }
  if (state === "finished") return `${name} finished at step ${step}.`;
  if (loading || step === 0) return `Stopped ${name} before it took a step.`;
  const saved = checkpoints.at(-1);
  const lost = saved === undefined ? "It has no checkpoint." : `Its last checkpoint is of step ${saved}.`;
  const kept = saved === step ? "That step is saved." : lost;
  return `Stopped ${name} after ${place}. ${kept} Add --resume to its command to go on.`;
}
