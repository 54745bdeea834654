import "reflect-metadata";
import { type InjectionToken, injectable } from "tsyringe";
import { type ZodObject, z } from "zod";
import { InputError } from "../errors.js";
import { declare, type PluginClass, type PluginSettings } from "./declarations.js";
import { callerOf, formatLocation, pluginLocationOf } from "./location.js";

/** The token of a plugin's own parsed options. */
export const PluginOptions: unique symbol = Symbol("PluginOptions");

/** The token of a constructor parameter that is left to its default value. */
export const DefaultArgument: unique symbol = Symbol("DefaultArgument");

/** What sets one kind of plugin apart from the others. */
export interface KindRules<Settings extends ZodObject = ZodObject, Traits = object> {
  /** An instance must have one of these. A file's default-exported function stands for the first. */
  readonly methods?: readonly string[];
  /** Built afresh for each use, not once per run. */
  readonly perEpisode?: boolean;
  /** A run does without it sooner than wait for it, so the run's end does not await its `dispose`. */
  readonly expendable?: boolean;
  /** What the kind's decorator takes besides `PluginSettings`. A run can override these like options. */
  readonly settings?: Settings;
  /** The keys of what else it takes, which a run cannot override. */
  readonly traits?: readonly string[];
  /** What is wrong with a declaration, if anything. */
  problem?(name: string, declared: Partial<Traits>): string | undefined;
}

/** A kind's decorator. It takes one or more names, and then optional settings. */
export interface PluginDecorator<Instance, Settings extends ZodObject, Traits> {
  (
    name: string,
    ...more: (string | (PluginSettings & Partial<z.output<Settings>> & Partial<Traits>))[]
  ): (target: PluginClass<Instance>, context?: ClassDecoratorContext) => void;
  readonly rules: KindRules<Settings, Traits>;
}

/** Makes the decorator for a kind of plugin. It works under both of TypeScript's decorator modes. */
export function defineKind<Instance extends object, Settings extends ZodObject = ZodObject, Traits = object>(
  kind: string,
  rules: KindRules<Settings, Traits> = {},
): PluginDecorator<Instance, Settings, Traits> {
  function decorator(name: string, ...more: (string | PluginSettings)[]) {
    const location = callerOf(decorator);
    const refuse = (problem: string) => new InputError(`${formatLocation(location)}: @${kind} ${problem}`);
    if (typeof name !== "string" || name === "") {
      // Without parentheses, the caller is the library that applies decorators.
      const where = formatLocation(pluginLocationOf(new Error()) ?? location);
      throw new InputError(`${where}: @${kind} needs a name, as in @${kind}("my-${kind}").`);
    }
    const names = [name, ...more.filter((item) => typeof item === "string")];
    const settings = more.find((item) => typeof item === "object") ?? {};

    const known = [
      "options",
      "inject",
      "description",
      "default",
      ...Object.keys(rules.settings?.shape ?? {}),
      ...(rules.traits ?? []),
    ];
    const unknown = Object.keys(settings).find((key) => !known.includes(key));
    if (unknown) throw refuse(`has no setting "${unknown}". It takes: ${known.join(", ")}.`);
    if (settings.options && !settings.options.shape) throw refuse("needs a z.object({...}) as its options.");
    for (const name of names) {
      const problem = rules.problem?.(name, settings as Partial<Traits>);
      if (problem) throw refuse(problem);
    }

    return (target: PluginClass<Instance>) => {
      makeInjectable(target, settings);
      for (const name of names) declare({ kind, name, target, settings, location });
    };
  }
  return Object.assign(decorator, { rules });
}

// What TypeScript emits for a parameter whose type is not a class.
const ERASED_TYPES: readonly unknown[] = [Object, String, Number, Boolean, Array, Function, undefined];
// For `z.output<typeof options>` it emits the function of that name.
const OPTIONS_TYPES: readonly unknown[] = [Object, z.output, z.input];

/** Tells tsyringe what to pass to a constructor. A parameter's own `@inject` wins over all of this. */
function makeInjectable(target: PluginClass, { inject, options }: PluginSettings): void {
  const emitted: InjectionToken[] | undefined = Reflect.getMetadata("design:paramtypes", target);
  const tokens = emitted?.map((type, index) => {
    if (options && OPTIONS_TYPES.includes(type)) return PluginOptions;
    return ERASED_TYPES.includes(type) && index >= target.length ? DefaultArgument : type;
  });
  const fallback = options ? [PluginOptions] : [];
  Reflect.defineMetadata("design:paramtypes", inject ? [...inject] : (tokens ?? fallback), target);
  injectable()(target as new (...args: unknown[]) => object);
}
