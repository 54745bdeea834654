import { setFlagsFromString } from "node:v8";
import { serveOptionGroups } from "../../../core/src/host.js";
import { type ServeConfig, serve } from "../../../core/src/index.js";
import type { CommandDefinition } from "../command.js";

/** `espalier serve` */
export const definition: CommandDefinition = {
  groups: serveOptionGroups,
  noArgument: "Give the model with --model-path.",
  takesPluginFlags: true,
  isService: true,
  stopNotice: "Draining: running responses may finish, and no new ones begin.",
  async run(config: ServeConfig, { hooks, print }) {
    // Left alone, V8 lets a busy server's heap wander up to four times what is live.
    setFlagsFromString("--heap-growing-percent=50");
    const { url, baseURL, model, models, closed } = await serve(config, hooks);
    print({ url, baseURL, model, models }, `Serving ${models.join(", ")} at ${baseURL}`);
    await closed;
  },
};
