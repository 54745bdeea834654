import { inject } from "tsyringe";
import { z } from "zod";
import {
  type Backend,
  type BackendCapabilities,
  type BackendStatus,
  backend,
  type LoadOptions,
  type ModelHandle,
  type ModelSource,
  PluginOptions,
} from "../../../core/src/index.js";
import { SERVER } from "./address.js";

const options = z.object({
  models: z
    .record(z.string(), z.string())
    .default({})
    .describe("The server's name for each model that it knows by another than ours")
    .meta({ mayChange: true }),
  reduction: z
    .enum(["auto", "sum", "mean"])
    .default("auto")
    .describe(
      "Whether the server sums the loss over tokens, or averages it over each sequence and the batch",
    ),
  retrySeconds: z
    .number()
    .positive()
    .default(300)
    .describe("How long a request is sent again while the server fails or is out of reach")
    .meta({ mayChange: true }),
});

/** The values of `--option tinker.*`. */
export type TinkerSettings = z.output<typeof options>;

/** LoRA on a server that speaks the Tinker API: Thinking Machines' service, or a SkyRL cluster. */
@backend("tinker", { options, description: "LoRA training on a server that speaks the Tinker API" })
export class TinkerBackend implements Backend {
  readonly capabilities: BackendCapabilities = {
    remote: true,
    ownModels: true,
    adapters: true,
    fullTraining: false,
    constraints: false,
    distributions: false,
    prefixTrees: false,
    topLogprobs: false,
    entropy: false,
    exactLogprobs: false,
    values: false,
    quantization: false,
    images: false,
  };
  readonly server = SERVER;

  constructor(@inject(PluginOptions) private readonly settings: TinkerSettings) {}

  status(): BackendStatus {
    return { usable: true, priority: 0, onlyByName: true, detail: "a Tinker API at --base-url, for LoRA" };
  }

  async load(source: ModelSource, options: LoadOptions): Promise<ModelHandle> {
    const { BaseModel } = await import("./base-model.js");
    return BaseModel.load(source, options, this.settings);
  }
}
