import type { InjectionToken } from "tsyringe";
import type { z } from "zod";
import { InputError } from "../errors.js";
import { nearest } from "../problems/nearest.js";
import { Builder } from "./builder.js";
import { Catalog, type Entry, type PluginSource } from "./catalog.js";
import type { Declaration, PluginClass, PluginTraits } from "./declarations.js";
import type { KindRules } from "./decorator.js";
import * as kinds from "./kinds.js";
import { formatLocation } from "./location.js";
import { type PluginOptionValues, parsePluginOptions } from "./options.js";

/** The kinds of plugin: the names of the decorators. */
export type PluginKind = keyof typeof kinds;

/** What a plugin of a kind implements. */
export type PluginOf<Kind extends PluginKind> =
  Parameters<ReturnType<(typeof kinds)[Kind]>>[0] extends PluginClass<infer Instance> ? Instance : never;

/** A kind's own settings, such as a reward's weight. */
export type SettingsOf<Kind extends PluginKind> = z.output<
  NonNullable<(typeof kinds)[Kind]["rules"]["settings"]>
>;

/** A registered plugin, as `espalier plugins` lists it. */
export interface PluginInfo {
  readonly kind: PluginKind;
  readonly name: string;
  readonly source: PluginSource;
  /** `file:line` of its decorator. */
  readonly location: string;
  readonly description?: string;
  /** Whether it is used when none of its kind is named. */
  readonly default: boolean;
  /** The schema of its own options. */
  readonly options?: z.ZodObject;
  /** The keys that `--option name.key=value` can set: its options, and its kind's settings. */
  readonly optionKeys: readonly string[];
}

/** How to set up a registry. */
export interface RegistryOptions {
  readonly options?: PluginOptionValues;
}

/** The token under which one plugin can be injected into another by name, whichever class holds the name. */
export function pluginToken(kind: PluginKind, name: string): string {
  return `${kind}:${name}`;
}

/** One run's plugins. Registries share no instances, options, services or loaded files. */
export class Registry {
  private readonly catalog = new Catalog();
  private readonly builder: Builder;
  private given: ReadonlyMap<string, Readonly<Record<string, unknown>>>;
  private readonly parsedOptions = new Map<Declaration, object>();
  /** The plugins of files that were loaded for the sake of their kind, as by `--agent-fn`. */
  private readonly requested = new Set<Declaration>();
  private exposed?: ReadonlyMap<string, Entry>;

  constructor({ options = {} }: RegistryOptions = {}) {
    this.given = new Map(Object.entries(options));
    this.builder = new Builder({ rulesOf, optionsOf: (declaration) => this.optionsOf(declaration) });
    this.provide(Registry, this);
  }

  /** @internal Replaces the options' values once the files are loaded. Build no plugin first. */
  setOptions(options: PluginOptionValues): void {
    this.given = new Map(Object.entries(options));
    this.parsedOptions.clear();
  }

  /**
   * Loads a user's file, once however often it is named, and returns its plugins.
   * With `defaultExportKind` it must hold a plugin of that kind, or default-export the function for one,
   * which takes the file's name; only plugins of that kind are then returned.
   */
  async loadFile(path: string, defaultExportKind?: PluginKind): Promise<PluginInfo[]> {
    const kind = defaultExportKind;
    const found = await this.catalog.loadFile(path, kind && { kind, method: RULES[kind].methods?.[0] });
    const wanted = found.filter((declaration) => !kind || declaration.kind === kind);
    if (kind) for (const declaration of wanted) this.requested.add(declaration);
    return wanted.map((declaration) => describe({ declaration, source: "file" }));
  }

  /** The visible plugins, in the order of their declaration. */
  list(kind?: PluginKind): PluginInfo[] {
    return this.entries(kind).map(describe);
  }

  /** Whether a plugin of this kind and name is registered. */
  has(kind: PluginKind, name: string): boolean {
    return this.catalog.entries().has(pluginToken(kind, name));
  }

  /** The plugin of this kind and name. If there is none, it throws an error that lists the known ones. */
  require(kind: PluginKind, name: string): PluginInfo {
    return describe(this.entry(kind, name));
  }

  /** @internal The names to use by default: those in loaded files, else the program's, else `default`. */
  implied(kind: PluginKind): string[] {
    const entries = this.entries(kind);
    const tiers = [
      entries.filter(({ source }) => source === "file"),
      entries.filter(({ source }) => source === "program"),
      entries.filter(({ declaration }) => declaration.settings.default),
    ];
    return (tiers.find((tier) => tier.length > 0) ?? []).map(({ declaration }) => declaration.name);
  }

  /** The one plugin of a kind to use when none is named, if there is any. Several that tie are an error. */
  choose(kind: PluginKind): string | undefined {
    let tied = this.implied(kind).map((name) => this.find(kind, name));
    if (tied.some((d) => this.requested.has(d))) tied = tied.filter((d) => this.requested.has(d));
    if (tied.some((d) => d.settings.default)) tied = tied.filter((d) => d.settings.default);
    if (tied.length > 1) {
      const names = tied.map(({ name }) => name).join(", ");
      throw new InputError(`Several ${kind} plugins could run: ${names}. Name one, or mark it \`default\`.`);
    }
    return tied[0]?.name;
  }

  /** The run's one instance of a plugin, built and started on first use. */
  async resolve<Kind extends PluginKind>(kind: Kind, name: string): Promise<PluginOf<Kind>> {
    return this.instance(kind, name, false);
  }

  /** A fresh, started instance. Pass it to `release` when it is done. */
  async create<Kind extends PluginKind>(kind: Kind, name: string): Promise<PluginOf<Kind>> {
    return this.instance(kind, name, true);
  }

  /** Disposes of an instance that `create` made. */
  release(instance: object): Promise<void> {
    return this.builder.release(instance);
  }

  /** A plugin's settings, such as a reward's weight: its decorator's, overridden by the run's options. */
  settings<Kind extends PluginKind>(kind: Kind, name: string): SettingsOf<Kind> {
    const declaration = this.find(kind, name);
    const schema = RULES[kind].settings;
    const parsed = schema
      ? parsePluginOptions(declaration, schema, this.given.get(name), declaration.settings)
      : {};
    return parsed as SettingsOf<Kind>;
  }

  /** @internal What a tool's or a reward's decorator says of it. */
  traits(kind: PluginKind, name: string): PluginTraits {
    const { sandbox, parameters } = this.find(kind, name).settings;
    return { sandbox, parameters };
  }

  /** @internal Whether a plugin's class has a method, which can be told without building it. */
  hasMethod(kind: PluginKind, name: string, method: string): boolean {
    return typeof this.find(kind, name).target.prototype[method] === "function";
  }

  /** @internal The values that the run gave for its plugins' options, before they are parsed. */
  get optionValues(): PluginOptionValues {
    return Object.fromEntries(this.given);
  }

  /** Throws, without building it, if a plugin is unknown or its options are wrong or missing. */
  check(kind: PluginKind, name: string): void {
    this.optionsOf(this.find(kind, name));
    this.settings(kind, name);
  }

  /** @internal Throws if an option names an unknown plugin or key, or has a bad value. */
  checkOptions(): void {
    const plugins = this.list();
    for (const [name, values] of this.given) {
      const named = plugins.filter((plugin) => plugin.name === name);
      if (named.length === 0) {
        const known = listed(
          plugins.filter(({ optionKeys }) => optionKeys.length > 0).map(({ name }) => name),
        );
        throw new InputError(`An option names the unknown plugin "${name}". Plugins with options: ${known}.`);
      }
      for (const key of Object.keys(values)) {
        const owners = named.filter(({ optionKeys }) => optionKeys.includes(key));
        if (owners.length === 0) {
          const known = listed(named.flatMap(({ optionKeys }) => optionKeys));
          throw new InputError(`Unknown option ${name}.${key}. The options of "${name}": ${known}.`);
        }
        for (const { kind } of owners) this.check(kind, name);
      }
    }
  }

  /** Offers a service to this run's plugins, under a class, a string or a symbol. */
  provide<T>(token: InjectionToken<T>, value: T): void {
    this.builder.provide(token, value);
  }

  /** Disposes of every instance, dependents first. It may be called twice. */
  dispose(): Promise<void> {
    return this.builder.dispose();
  }

  private entries(kind?: PluginKind): Entry[] {
    return [...this.catalog.entries().values()].filter((entry) => !kind || entry.declaration.kind === kind);
  }

  private find(kind: PluginKind, name: string): Declaration {
    return this.entry(kind, name).declaration;
  }

  private entry(kind: PluginKind, name: string): Entry {
    const entry = this.catalog.entries().get(pluginToken(kind, name));
    if (entry) return entry;
    const known = listed(this.list(kind).map((plugin) => plugin.name));
    const advice = known === "none" ? " Load its file with --plugin FILE." : "";
    const near = nearest(
      name,
      this.list(kind).map((plugin) => plugin.name),
    );
    const guess = near ? ` Did you mean "${near}"?` : "";
    throw new InputError(`Unknown ${kind} "${name}".${guess} Known: ${known}.${advice}`);
  }

  private instance<Kind extends PluginKind>(kind: Kind, name: string, fresh: boolean) {
    const entries = this.catalog.entries();
    if (entries !== this.exposed) {
      this.exposed = entries;
      for (const [token, { declaration }] of entries) {
        this.builder.expose(token, declaration);
        this.builder.expose(declaration.target as new () => object, declaration);
      }
    }
    return this.builder.instance(this.find(kind, name), fresh) as Promise<PluginOf<Kind>>;
  }

  private optionsOf(declaration: Declaration): object {
    const { name, settings } = declaration;
    if (!settings.options) return {};
    const parsed =
      this.parsedOptions.get(declaration) ??
      parsePluginOptions(declaration, settings.options, this.given.get(name));
    this.parsedOptions.set(declaration, parsed);
    return parsed;
  }
}

const RULES: Readonly<Record<string, KindRules>> = Object.fromEntries(
  Object.entries(kinds).map(([kind, decorator]) => [kind, decorator.rules]),
);

function rulesOf({ kind }: Declaration): KindRules {
  return RULES[kind];
}

function describe({ declaration, source }: Entry): PluginInfo {
  const { kind, name, settings, location } = declaration;
  return {
    kind: kind as PluginKind,
    name,
    source,
    location: formatLocation(location),
    description: settings.description,
    default: settings.default ?? false,
    options: settings.options,
    optionKeys: Object.keys({ ...settings.options?.shape, ...RULES[kind].settings?.shape }),
  };
}

function listed(names: readonly string[]): string {
  return names.length > 0 ? [...new Set(names)].sort().join(", ") : "none";
}
