import { once } from "../concurrency/once.js";
import type {
  AdapterRequest,
  Backend,
  LoadOptions,
  ModelHandle,
  Quantization,
} from "../contracts/backend.js";
import type { ModelSource } from "../contracts/model.js";

interface Checked {
  /** Throws if the files can no longer give this model. */
  readonly check?: () => Promise<void>;
}

/** A whole model. */
export interface WholeRecipe extends Checked {
  readonly source: ModelSource;
  readonly trainable: boolean;
  readonly quantize?: Quantization;
  readonly maxContextLength?: number;
}

/** An adapter on a frozen model. */
export interface AdapterRecipe extends Checked {
  readonly base: WholeRecipe;
  readonly adapter: AdapterRequest;
}

/** How to load a model. Two uses share a model by sharing this object. */
export type Recipe = WholeRecipe | AdapterRecipe;

/** The whole model that a recipe is, or lies on. */
export function baseOf(recipe: Recipe): WholeRecipe {
  return "base" in recipe ? recipe.base : recipe;
}

/** What is known about a model's use when it is loaded. */
export interface Use {
  readonly samples: boolean;
  /** The recipes that will follow, so that room is left for those that are its adapters. */
  readonly others?: readonly Recipe[];
}

/** Loads each recipe once, and frees them all. */
export class Loader {
  private readonly loads = new Map<Recipe, Promise<ModelHandle>>();
  private readonly handles = new Map<Recipe, ModelHandle>();
  private readonly tunings = new Map<ModelSource["graph"], string | undefined>();
  private closed = false;

  constructor(
    private readonly backend: Backend,
    private readonly options: Omit<LoadOptions, "trainable">,
  ) {}

  /** Every model that is ready. */
  get models(): ModelHandle[] {
    return [...this.handles.values()];
  }

  /** The whole models that are ready and are not trained. */
  get frozenSources(): ModelSource[] {
    return [...this.handles.keys()].flatMap((recipe) =>
      "base" in recipe || recipe.trainable ? [] : recipe.source,
    );
  }

  /** A recipe's model, if it is ready. */
  peek(recipe: Recipe): ModelHandle | undefined {
    return this.handles.get(recipe);
  }

  /** A recipe's model. A load that failed is tried again. */
  get(recipe: Recipe, use: Use): Promise<ModelHandle> {
    return once(this.loads, recipe, async () => {
      await recipe.check?.();
      if (this.closed) throw new Error("The Trainer was closed.");
      const handle = await ("base" in recipe ? this.adapt(recipe, use) : this.load(recipe, use));
      this.handles.set(recipe, handle);
      return handle;
    });
  }

  /** Frees a model, so that its next use starts from its files again. */
  async unload(recipe: Recipe): Promise<void> {
    const handle = this.handles.get(recipe);
    this.handles.delete(recipe);
    this.loads.delete(recipe);
    await handle?.close();
  }

  /** Waits for loads that are under way, and frees every model, even if one of them fails to close. */
  async close(): Promise<void> {
    this.closed = true;
    await Promise.allSettled(this.loads.values());
    const wholes = [...this.handles].filter(([recipe]) => !("base" in recipe));
    const closes = wholes.map(async ([, handle]) => handle.close());
    await Promise.allSettled(closes);
    await Promise.all(closes);
  }

  private async load(recipe: WholeRecipe, { samples, others = [] }: Use): Promise<ModelHandle> {
    const { source, trainable, quantize, maxContextLength } = recipe;
    const adapters = [...new Set(others)].flatMap((other) =>
      "base" in other && other.base === recipe ? other.adapter : [],
    );
    const model = await this.backend.load(source, {
      ...this.options,
      trainable,
      quantize,
      maxContextLength,
      // The policy and its frozen copy must round alike, or the KL between them would not start at 0.
      tuning: this.tunings.get(source.graph) ?? this.options.tuning,
      ...(adapters.length > 0 && { adapters }),
      ...(!samples && { scoresOnly: true }),
    });
    this.tunings.set(source.graph, model.tuning);
    return model;
  }

  private async adapt({ base, adapter }: AdapterRecipe, use: Use): Promise<ModelHandle> {
    const model = await this.get(base, { ...use, others: use.others ?? [{ base, adapter }] });
    if (!model.adapt)
      throw new Error("The backend says that it takes adapters, but its model has no adapt().");
    return model.adapt(adapter);
  }
}
