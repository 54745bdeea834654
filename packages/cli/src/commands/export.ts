import { exportOptions } from "../../../core/src/host.js";
import { type ExportConfig, type ExportResult, exportRun } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";

const FORMS: Record<ExportResult["form"], string> = {
  model: "the model",
  adapter: "the LoRA adapter",
  merged: "the merged model",
};

/** `espalier export`, and `espalier download` */
export const definition: CommandDefinition = {
  groups: () => ({ Export: exportOptions }),
  argument: { usage: "<run>", key: "run", help: "A run's name or folder" },
  async run(config: ExportConfig, { hooks, print }) {
    const result = await exportRun(config, hooks);
    const { form, step, path, pushed } = result;
    const advice = form === "adapter" ? "\nIt needs its base. --merged writes a whole model instead." : "";
    const what = `${FORMS[form]} of step ${step}`;
    const lines = [
      path && `Wrote ${what} to ${path}`,
      pushed && `Pushed ${what} to ${pushed.url} (${pushed.private ? "private" : "public"})`,
    ];
    print(result, lines.filter(Boolean).join("\n") + advice);
  },
};
