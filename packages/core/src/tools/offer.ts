import type { ToolDefinition } from "../contracts/chat.js";
import type { Task } from "../contracts/plugins.js";
import type { SourcedTool } from "../contracts/tools.js";
import { InputError } from "../errors.js";
import { nearest } from "../problems/nearest.js";
import type { Registry } from "../registry/registry.js";
import { selected } from "../registry/selection.js";
import { definitionOf, jsonSchemaOf, NO_PARAMETERS } from "./definition.js";

/** A tool that an episode may call: a registered one, unless it is `sourced`. */
export interface OfferedTool {
  readonly name: string;
  readonly definition: ToolDefinition;
  readonly sourced?: SourcedTool;
}

/** Is given what is wrong with a tool's name, which is then left out. */
type OnFault = (error: unknown) => void;

function rethrow(error: unknown): never {
  throw error;
}

/** Which tools each task of a run is offered. */
export class ToolOffer {
  /** The tool sources in use. */
  readonly sources: readonly string[];
  /** For rows that name none. */
  private readonly shared: readonly string[];
  private readonly registered = new Map<string, OfferedTool>();

  /** `named` takes the place of the tools in the user's files. */
  constructor(
    private readonly registry: Registry,
    named: readonly string[] = [],
    onFault: OnFault = rethrow,
  ) {
    const namesOf = (kind: "tool" | "toolSource") => selected(registry, kind).map(({ name }) => name);
    this.sources = [...new Set([...registry.implied("toolSource"), ...namesOf("toolSource")])].sort();
    passing(this.sources, onFault, (name) => registry.check("toolSource", name));
    const shared = new Set([...(named.length > 0 ? named : registry.implied("tool")), ...namesOf("tool")]);
    this.shared = passing([...shared], onFault, (name) => {
      if (this.sources.length === 0 || registry.has("tool", name)) this.fromRegistry(name);
      return name;
    });
  }

  /** The sources to open for a task. */
  sourcesFor(task: Task): readonly string[] {
    return task.tools?.length === 0 ? [] : this.sources;
  }

  /** Those of a task's tools that no source can change, by name. */
  certain(task: Task, onFault: OnFault = rethrow): OfferedTool[] {
    const names = task.tools ?? this.shared;
    const known = this.sources.length === 0 ? names : names.filter((name) => this.isClaimed(name));
    return passing([...new Set(known)].sort(), onFault, (name) => this.fromRegistry(name));
  }

  /** A task's tools, by name, given all that its sources have. An unknown name or a clash is an error. */
  resolve(task: Task, sourced: readonly SourcedTool[], onFault: OnFault = rethrow): OfferedTool[] {
    const byName = new Map<string, SourcedTool>();
    for (const tool of sourced) {
      const { name, origin } = tool;
      const isWanted = this.shared.includes(name) || task.tools?.includes(name);
      const other = isWanted && this.isClaimed(name) ? this.originOf(name) : byName.get(name)?.origin;
      if (other !== undefined) {
        onFault(
          new InputError(`Two tools are named "${name}": from ${other}, and from ${origin}. Rename one.`),
        );
      }
      byName.set(name, tool);
    }
    const names = [...new Set(task.tools ?? [...this.shared, ...byName.keys()])].sort();
    return passing(names, onFault, (name) => {
      const tool = byName.get(name);
      if (tool)
        return { name, sourced: tool, definition: definitionOf(name, tool.description, tool.parameters) };
      if (this.registry.has("tool", name)) return this.fromRegistry(name);
      const known = new Set([...this.registry.list("tool").map((each) => each.name), ...byName.keys()]);
      const near = nearest(name, [...known]);
      const guess = near ? ` Did you mean "${near}"?` : "";
      throw new InputError(
        `Unknown tool "${name}".${guess} Known: ${[...known].sort().join(", ") || "none"}.`,
      );
    });
  }

  /** A built-in tool that only a row names gives way to a source's, as it does to one in the user's files. */
  private isClaimed(name: string): boolean {
    if (!this.registry.has("tool", name)) return false;
    return this.shared.includes(name) || this.registry.require("tool", name).source !== "builtin";
  }

  private originOf(name: string): string {
    const { source, location } = this.registry.require("tool", name);
    return source === "builtin" ? "the built-in tools" : location;
  }

  private fromRegistry(name: string): OfferedTool {
    let tool = this.registered.get(name);
    if (!tool) {
      this.registry.check("tool", name);
      const { parameters = NO_PARAMETERS } = this.registry.traits("tool", name);
      const { description } = this.registry.require("tool", name);
      tool = { name, definition: definitionOf(name, description, jsonSchemaOf(parameters)) };
      this.registered.set(name, tool);
    }
    return tool;
  }
}

function passing<T>(names: readonly string[], onFault: OnFault, take: (name: string) => T): T[] {
  return names.flatMap((name) => {
    try {
      return [take(name)];
    } catch (error) {
      onFault(error);
      return [];
    }
  });
}
