import { isAbsolute, relative, sep } from "node:path";
import { InputError, type Problem, ProblemsError } from "../../../../core/src/index.js";
import { problemsOf } from "../../errors.js";
import type { Draft, Origin } from "./draft.js";
import type { ConfigKey } from "./keys.js";

/** Quoted text is the user's own, and is skipped. A flag may be followed by its value. */
const FLAG = /"[^"\n]*"|(?<![\w-])(--[a-z][a-z\d+-]*)( [\w+-]+)?/g;
/** These stay flags, since they are typed and not kept in a file. */
const TYPED = ["--resume", "--option", "--plugin"];

/** Says core's problems, which name flags, in the terms of the config file that the values came from. */
export class Locator {
  private readonly byFlag: ReadonlyMap<string, ConfigKey>;

  /** Files under `from` are shown relative to it. */
  constructor(
    private readonly file: string,
    private readonly from: string,
    keys: readonly ConfigKey[],
    private readonly draft: Draft,
    private readonly flags: Readonly<Record<string, unknown>>,
  ) {
    const own = keys.filter(({ option }) => option !== undefined);
    this.byFlag = new Map(own.flatMap((key) => key.flags.map((flag) => [flag, key])));
  }

  /** Any other error is returned as it is. */
  error(error: unknown): unknown {
    if (!(error instanceof InputError)) return error;
    const located = new ProblemsError(problemsOf(error).map((problem) => this.problem(problem)));
    return Object.assign(located, { cause: error });
  }

  problem({ file, line, text }: Problem): Problem {
    if (file !== undefined) return { file: this.shown(file), line, text };
    const keys = [...text.matchAll(FLAG)].flatMap(([, flag]) => this.byFlag.get(flag)?.option ?? []);
    const isTyped = keys.some((key) => this.flags[key] !== undefined);
    const origin = keys.map((key) => this.draft.origins.get(key)).find(Boolean) ?? this.originOfValue(text);
    const renamed = text.replace(FLAG, (whole, flag: string, value = "") => {
      const { option = "", path } = this.byFlag.get(flag) ?? {};
      const own = this.draft.origins.get(option);
      if (own?.written !== undefined && value.trim() === this.draft.values[option]) {
        return `${own.name} ${own.written}`;
      }
      if (own) return own.name + value;
      return path === undefined || isTyped || TYPED.includes(flag) ? whole : path + value;
    });
    return origin ? { file: this.shown(this.file), line: origin.line, text: renamed } : { text: renamed };
  }

  /** A message that names no flag often quotes the value, or names a plugin's option. */
  private originOfValue(text: string): Origin | undefined {
    // It starts with its own place, as a plugin file's error does.
    if (/^\S[^\n]*?:\d+(:\d+)?: /.test(text)) return undefined;
    const words = new Set(text.split(/[\s,]+|[.:](?=\s|$)/));
    const isIn = (value: unknown) =>
      typeof value === "string" &&
      (text.includes(`"${value}"`) ||
        (value.includes("/") && (words.has(value) || text.includes(`${value} `))));
    const found = [...this.draft.origins].find(([key]) =>
      key.includes(".") ? words.has(key) : key !== "runName" && [this.draft.values[key]].flat().some(isIn),
    );
    return found?.[1];
  }

  private shown(file: string): string {
    const path = relative(this.from, file);
    return isAbsolute(file) && !path.startsWith(`..${sep}`) && path !== "" ? path : file;
  }
}
