import { z } from "zod";
import {
  type AdapterRequest,
  InputError,
  type LoadOptions,
  type ModelFiles,
  type ModelHandle,
  type ModelSource,
  type PassLimits,
  type SampledToken,
  type SampleRequest,
  Slots,
  UnsupportedError,
} from "../../../core/src/index.js";
import { AdapterModel } from "./adapter-model.js";
import type { TinkerSettings } from "./backend.js";
import { readCheckpoint } from "./checkpoint.js";
import { notTrainable, RUNNING_REQUESTS, type Site, TinkerModel } from "./model.js";
import type { Row } from "./passes.js";
import { Sampler, unsupported } from "./sampler.js";
import { Session } from "./session.js";

/** With at most 24 bytes for each, a request stays within the protocol's usual 5 MB. */
const REQUEST_TOKENS = 2 ** 17;
const SHOWN_MODELS = 12;

const listSchema = z.object({
  supported_models: z.array(
    z.object({ model_name: z.string().nullish(), max_context_length: z.int().nullish() }),
  ),
});

/** A server's own copy of a model. It is frozen, and holds the session that its adapters are in. */
export class BaseModel extends TinkerModel implements ModelHandle {
  private readonly adapters: AdapterModel[] = [];

  private constructor(
    site: Site,
    private readonly sampler: Sampler,
  ) {
    super(site);
  }

  /** Reads no weights. Whatever can be refused without the server is, first. */
  static async load({ files, graph }: ModelSource, options: LoadOptions, settings: TinkerSettings) {
    if (options.trainable) throw new UnsupportedError('The backend "tinker" trains only LoRA adapters.');
    if (options.quantize) throw unsupported("cannot quantize a model", "--quantize");
    for (const { source } of options.adapters ?? []) {
      if (source.origin?.files) await readCheckpoint(source.origin.files);
    }
    const session = await Session.open(options, settings);
    try {
      const { name: baseModel, context } = await findModel(session, files);
      // The base scores a sequence as a prompt, after which there must be room for a token.
      const longest = Math.min(graph.contextLength, context ?? Infinity) - 1;
      const site = {
        ...{ session, files, baseModel, vocabSize: graph.vocabSize },
        contextLength: Math.min(longest, options.maxContextLength ?? Infinity),
        maxBatchTokens: options.maxBatchTokens ?? REQUEST_TOKENS,
      };
      return new BaseModel(site, await Sampler.ofBase(session, baseModel));
    } catch (error) {
      await session.close();
      throw error;
    }
  }

  adapt(request: AdapterRequest): Promise<ModelHandle> {
    return this.whileWanted(undefined, async () => {
      const adapter = await AdapterModel.open(this.site, request);
      this.adapters.push(adapter);
      return adapter;
    });
  }

  backward(): Promise<never> {
    return Promise.reject(notTrainable());
  }

  step(): Promise<never> {
    return Promise.reject(notTrainable());
  }

  restore(): Promise<never> {
    return Promise.reject(notTrainable());
  }

  save(): Promise<never> {
    return Promise.reject(new UnsupportedError('The backend "tinker" saves only adapters, not their base.'));
  }

  protected draw(request: SampleRequest): Promise<SampledToken[]> {
    return this.sampler.sample(request, this.site);
  }

  protected logprobsOf(rows: readonly Row[], { signal }: PassLimits): Promise<Float32Array[]> {
    const slots = new Slots(RUNNING_REQUESTS);
    const score = async ({ tokens }: Row) => {
      signal?.throwIfAborted();
      return this.sampler.logprobs(tokens);
    };
    return Promise.all(rows.map((row) => slots.run(0, () => score(row))));
  }

  protected release(): Promise<void> {
    return this.site.session.close(() => Promise.all(this.adapters.map((adapter) => adapter.close())));
  }
}

/** SkyRL would run its one model under any name, so the name is checked against the server's list. */
async function findModel(session: Session, { name, location = name }: ModelFiles) {
  const { supported_models } = await session.json({ to: "get_server_capabilities" }, listSchema);
  const listed = supported_models.flatMap(({ model_name, max_context_length }) =>
    model_name ? { name: model_name, context: max_context_length } : [],
  );
  const { models } = session.settings;
  const mapped = Object.entries(models).find(([ours]) => ours === name || ours === location)?.[1];
  // A copy in a folder, here or on the server, usually keeps the last part of the model's id.
  const ending = (path: string) => path.split(/[/\\]/).findLast(Boolean)?.toLowerCase();
  const alike = listed.filter((model) => ending(model.name) === ending(location));
  const found =
    listed.find((model) => model.name === (mapped ?? location)) ??
    (mapped === undefined && alike.length === 1 ? alike[0] : undefined);
  if (found) return found;
  const names = listed.map((model) => model.name);
  const more = names.length > SHOWN_MODELS ? ` and ${names.length - SHOWN_MODELS} more` : "";
  throw new InputError(
    `${session.connection.name} does not have ${mapped ?? name}. It has ` +
      `${names.slice(0, SHOWN_MODELS).join(", ") || "no model"}${more}. Use one of those, or if one is ` +
      `this model, add --option 'tinker.models=${JSON.stringify({ [name]: "ITS NAME" })}'.`,
  );
}
