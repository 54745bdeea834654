import { InputError } from "../errors.js";
import { type PluginOptionValues, Registry } from "../registry/index.js";
import { type ChosenBackend, isHosted } from "../training/choose-backend.js";
import { onlyForEpisodes } from "../training/hosted-policy.js";
import type { TrainerOptions } from "../training/options.js";
import type { TrainerSetup } from "../training/setup.js";
import { Trainer } from "../training/trainer.js";
import type { Hooks, HostHooks } from "./hooks.js";
import { loadPluginFiles, type PluginPaths } from "./plugin-files.js";
import type { Resources } from "./resources.js";

/** The options that bear on plugins. */
export interface OptionsForPlugins {
  readonly plugins: PluginOptionValues;
  readonly backend?: string;
}

/** A command's plugins, and the model that it loads once they have passed their checks. */
export class CommandModel {
  readonly registry: Registry;
  /** The backend that the options name, unless it is hosted. */
  namedBackend?: ChosenBackend;
  private trainer?: Trainer;
  private hostedBackend?: string;

  /** `resources` closes both. */
  constructor(
    private readonly resources: Resources,
    private readonly hooks: Required<Hooks>,
  ) {
    this.registry = (hooks as HostHooks).registry ?? new Registry();
    resources.defer(() => this.registry.dispose());
    // Rewards and algorithms are built before there is a Trainer, so they get a stand-in for it.
    const get = (_: Trainer, key: string | symbol) => this.memberOfTrainer(key);
    this.registry.provide(Trainer, new Proxy<Trainer>(Object.create(Trainer.prototype), { get }));
  }

  /** Loads the plugin files. Only then can `parse` know every flag, and give the command's options. */
  async loadPlugins<Options extends OptionsForPlugins>(
    paths: PluginPaths,
    parse: (registry: Registry) => Options,
  ): Promise<Options> {
    await loadPluginFiles(this.registry, paths);
    return this.configure(parse(this.registry));
  }

  /** Gives the loaded plugins their options. */
  async configure<Options extends OptionsForPlugins>(options: Options): Promise<Options> {
    this.registry.setOptions(options.plugins);
    this.registry.checkOptions();
    const { backend: name } = options;
    if (!name) return options;
    const backend = await this.registry.resolve("backend", name);
    if (isHosted(backend)) this.hostedBackend = name;
    else this.namedBackend = { name, backend };
    return options;
  }

  /** Refuses a hosted backend, for a command that needs weights. */
  requireWeights(command: string): void {
    if (this.hostedBackend !== undefined) throw onlyForEpisodes(command, this.hostedBackend);
  }

  /** Loads the model. */
  async load(options: TrainerOptions, setup: Omit<TrainerSetup, keyof Hooks | "registry">): Promise<Trainer> {
    const { signal, onProgress, onWarning } = this.hooks;
    const trainer = new Trainer(options, {
      ...setup,
      registry: this.registry,
      signal,
      onWarning,
      onProgress: (transfer) => onProgress({ kind: "transfer", ...transfer }),
    });
    this.trainer = trainer;
    this.resources.defer(() => trainer.close());
    onProgress({ kind: "loading", model: options.modelPath });
    await trainer.init();
    return trainer;
  }

  private memberOfTrainer(key: string | symbol): unknown {
    // A plugin's `checkTasks` may ask this much.
    if (key === "isHosted") return this.hostedBackend !== undefined;
    if (!this.trainer) {
      throw new InputError(
        `A plugin used trainer.${String(key)} before the model was loaded. ` +
          "Use the Trainer in the plugin's other methods, not in its constructor or init().",
      );
    }
    const member = Reflect.get(this.trainer, key);
    return typeof member === "function" ? member.bind(this.trainer) : member;
  }
}
