import type { BatchModels } from "../batch/parts.js";
import type { ChatTokenizer } from "../chat/tokenizer.js";
import { once } from "../concurrency/once.js";
import type { BackendCapabilities, ConnectOptions, ModelHandle } from "../contracts/backend.js";
import type { ModelFiles, ModelSource } from "../contracts/model.js";
import type { ModelChoice } from "../contracts/plugins.js";
import { InputError } from "../errors.js";
import type { Need } from "../loss/token-batch.js";
import type { ModelDirectory } from "../proxy/model-names.js";
import { type Classifier, loadClassifier } from "./classifier.js";
import { planCompanion } from "./companion-plan.js";
import { baseOf, Loader, type Recipe } from "./loader.js";
import type { Opening, Player, PolicyPlan } from "./policy-plan.js";
import { ranksFor } from "./ranks.js";

/** A Trainer's models: the policy, its role adapters, the starting weights, and the companions. */
export class ModelSet implements BatchModels, ModelDirectory {
  readonly tokenizer: ChatTokenizer;
  readonly capabilities: BackendCapabilities;
  readonly backendName: string;
  private readonly loader: Loader;
  private readonly companions = new Map<Need, Promise<Recipe | undefined>>();
  private readonly classifiers = new Map<string, Promise<Classifier>>();
  private criticRecipe?: Recipe;

  /** It loads nothing yet. `opening` is for the models that are opened on first use. */
  constructor(
    private readonly plan: PolicyPlan,
    private readonly opening: Opening,
    tuning?: string,
    connection?: ConnectOptions,
  ) {
    const { backend, options, onWarning } = opening;
    const { dtype, threads, maxBatchTokens, maxCachedTokens, activationCheckpointing, adam8bit, profile } =
      options;
    this.tokenizer = plan.tokenizer;
    this.capabilities = backend.backend.capabilities;
    this.backendName = backend.name;
    const sizes = { threads, maxBatchTokens, maxCachedTokens, activationCheckpointing, adam8bit };
    const ranks = ranksFor(options, backend);
    if (options.shardWeights && ranks.worldSize === ranks.tpSize) {
      onWarning(
        "--shard-weights has no effect on one copy of the model. Raise --world-size above --tp-size.",
      );
    }
    this.loader = new Loader(backend.backend, {
      ...sizes,
      ...ranks,
      maxImageTokens: plan.tokenizer.imageProcessor?.maxTokens,
      ...connection,
      dtype,
      tuning,
      interactive: opening.interactive,
      profile,
      onWarning,
    });
  }

  /** Opens and checks every model that is known to be needed, and only then loads their weights. */
  async load(needs: readonly Need[], signal: AbortSignal): Promise<void> {
    const players = [this.plan.shared, ...this.plan.roles.values()];
    const recipes = players.map(({ current }) => current);
    for (const need of needs) {
      const named = await this.companionRecipe(need, { ...this.opening, signal });
      recipes.push(...(named ? [named] : players.map(({ start }) => start)));
    }
    // The policy's weights go last, since its caches take the memory that is left.
    const samples = (recipe: Recipe) => baseOf(recipe) === baseOf(this.plan.shared.current);
    for (const recipe of [...recipes.filter((recipe) => !samples(recipe)), ...recipes.filter(samples)]) {
      signal.throwIfAborted();
      await this.loader.get(recipe, { samples: samples(recipe), others: recipes });
    }
    signal.throwIfAborted();
  }

  /** Whether the policy is an adapter. */
  get isAdapter(): boolean {
    return "adapter" in this.plan.shared.current;
  }

  /** The policy's config, tokenizer and chat template. */
  get files(): ModelFiles {
    return this.plan.source.files;
  }

  /** The policy's graph and files, with its adapter if it started as one. */
  get source(): ModelSource {
    return this.plan.source;
  }

  /** The whole model that the policy is, or lies on. */
  base(): Promise<ModelHandle> {
    return this.loader.get(baseOf(this.plan.shared.current), { samples: true });
  }

  /** The roles that have an adapter of their own. */
  get roles(): string[] {
    return [...this.plan.roles.keys()];
  }

  /** The shared policy, and then each role's adapter. */
  get policies(): ModelHandle[] {
    return [this.policy(), ...this.roles.map((role) => this.policy(role))];
  }

  /** The critic, if it is in memory. */
  get loadedCritic(): ModelHandle | undefined {
    return this.criticRecipe && this.loader.peek(this.criticRecipe);
  }

  /** Every model that is in memory. */
  get loaded(): ModelHandle[] {
    return this.loader.models;
  }

  /** The frozen models in memory whose weights were read here: a base, a reference or a teacher. */
  get frozenSources(): ModelSource[] {
    return this.capabilities.ownModels ? [] : this.loader.frozenSources;
  }

  /** The optimizer steps of every trainable model, summed. */
  get updateCount(): number {
    const policySteps = this.policies.reduce((sum, model) => sum + model.weightVersion, 0);
    return policySteps + (this.loadedCritic?.weightVersion ?? 0);
  }

  policy(role?: string): ModelHandle {
    const model = this.loader.peek(this.player(role).current);
    if (!model) throw new Error("The policy is not loaded.");
    return model;
  }

  async find({ role, frozen }: ModelChoice): Promise<ModelHandle> {
    return frozen ? this.loader.get(this.player(role).start, { samples: true }) : this.policy(role);
  }

  async companion(need: Need, role?: string): Promise<ModelHandle> {
    const recipe = (await this.companionRecipe(need, this.opening)) ?? this.player(role).start;
    return this.loader.get(recipe, { samples: false });
  }

  /** The classifier at a path, which is loaded once. */
  classifier(path: string): Promise<Classifier> {
    if (typeof path !== "string" || path === "") throw new InputError("Give the path of a classifier.");
    return once(this.classifiers, path, () => loadClassifier(path, this.loader, this.opening));
  }

  /** Takes the critic back to its start, if it has been trained. */
  async resetCritic(): Promise<void> {
    if (this.criticRecipe && this.loadedCritic?.weightVersion) await this.loader.unload(this.criticRecipe);
  }

  /** Frees every model. */
  close(): Promise<void> {
    return this.loader.close();
  }

  private player(role?: string): Player {
    return (role === undefined ? undefined : this.plan.roles.get(role)) ?? this.plan.shared;
  }

  private companionRecipe(need: Need, opening: Opening): Promise<Recipe | undefined> {
    return once(this.companions, need, async () => {
      const recipe = await planCompanion(need, this.plan, opening);
      if (need === "critic") this.criticRecipe = recipe;
      return recipe;
    });
  }
}
