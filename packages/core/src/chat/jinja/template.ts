import { Environment, Interpreter, Template } from "@huggingface/jinja";
import { type DumpOptions, dumpJson, type TemplateValue, templateValue } from "./python-json.js";

/** The parts of the library's syntax tree that `PythonInterpreter` reads. */
interface SyntaxNode {
  readonly type: string;
  readonly value?: unknown;
  readonly computed?: boolean;
  readonly operand?: SyntaxNode;
  readonly filter?: SyntaxNode;
  readonly callee?: SyntaxNode;
  readonly object?: SyntaxNode;
  readonly property?: SyntaxNode;
  readonly args?: readonly (SyntaxNode & { readonly key?: SyntaxNode; readonly value: SyntaxNode })[];
}

const DICT_METHODS: readonly unknown[] = ["get", "items", "keys", "values"];

/** The library's interpreter, corrected where it differs from Python's on published templates. */
class PythonInterpreter extends Interpreter {
  // The base class is untyped under NodeNext, so its constructor has to be declared again.
  constructor(scope: Environment) {
    super(scope);
  }

  evaluate(node: SyntaxNode | undefined, scope: Environment): TemplateValue {
    if (node?.type === "MemberExpression" && !node.computed && DICT_METHODS.includes(node.property?.value)) {
      // A method comes before a key, so `properties.items()` works for a tool with a parameter `items`.
      const { type, builtins } = this.evaluate(node.object, scope);
      const method = type === "ObjectValue" && builtins?.get(node.property?.value);
      if (method) return method;
    }
    const method = node?.type === "CallExpression" ? node.callee?.property?.value : undefined;
    if ((method === "strip" || method === "lstrip" || method === "rstrip") && node?.args?.length) {
      const [text, characters] = [node.callee?.object, node.args[0]].map(
        (part) => this.evaluate(part, scope).value,
      );
      if (typeof text === "string" && typeof characters === "string") {
        return templateValue.string(strip(method, text, characters));
      }
    }
    const filter = node?.type === "FilterExpression" ? node.filter : undefined;
    const filterName = (filter?.callee ?? filter)?.value;
    if (filterName === "join" && filter?.args?.length === 1 && !filter.args[0].key) {
      const [items, separator] = [node?.operand, filter.args[0]].map(
        (part) => this.evaluate(part, scope).value,
      );
      if (Array.isArray(items) && typeof separator === "string") {
        return templateValue.string(items.map(pythonText).join(separator));
      }
    }
    if (!filter || filterName !== "tojson") return super.evaluate(node, scope);
    const keyword = (name: string): unknown => {
      const argument = filter.args?.find(({ key }) => key?.value === name);
      return argument && this.evaluate(argument.value, scope).value;
    };
    const indent = keyword("indent");
    const separators = keyword("separators");
    const options: DumpOptions = {
      indent: typeof indent === "number" ? indent : undefined,
      separators: Array.isArray(separators) ? [separators[0].value, separators[1].value] : undefined,
      sortKeys: keyword("sort_keys") === true,
      ensureAscii: keyword("ensure_ascii") === true,
    };
    return templateValue.string(dumpJson(this.evaluate(node?.operand, scope), options));
  }
}

/** A Jinja chat template, with the globals that `transformers` gives one, and a clock that stands still. */
export class ChatTemplate {
  private readonly template: Template;
  private readonly globals = new Environment();

  /** `constants` are the variables that every rendering shares, such as `bos_token`. */
  constructor(source: string, constants: Record<string, unknown>, date: Date) {
    this.template = new Template(source);
    const globals = {
      true: true,
      false: false,
      none: null,
      True: true,
      False: false,
      None: null,
      tools: null,
      documents: null,
      range,
      strftime_now: (format: string) => strftime(date, format),
      raise_exception: (message: string) => {
        throw new Error(message);
      },
      ...constants,
    };
    for (const [name, value] of Object.entries(globals)) this.globals.set(name, value);
  }

  /** `variables` is an object, each of whose members becomes a variable. */
  render(
    messages: TemplateValue,
    tools: TemplateValue | undefined,
    addGenerationPrompt: boolean,
    variables?: TemplateValue,
  ): string {
    const scope = new Environment(this.globals);
    if (variables?.value instanceof Map)
      for (const [name, value] of variables.value) scope.setVariable(name, value);
    scope.setVariable("messages", messages);
    scope.setVariable("add_generation_prompt", templateValue.boolean(addGenerationPrompt));
    if (tools) scope.setVariable("tools", tools);
    return String(new PythonInterpreter(scope).evaluate(this.template.parsed, scope).value);
  }
}

/** Python's `str` of a scalar. The library's `join` would leave out the `null` of a tool's `enum`. */
function pythonText(item: TemplateValue): string {
  if (item.type === "NullValue") return "None";
  if (typeof item.value === "boolean") return item.value ? "True" : "False";
  return typeof item.value === "string" ? item.value : item.value === undefined ? "" : dumpJson(item);
}

/** The library's own ignores `characters`, so Qwen3's `lstrip("\n")` would take a reply's indentation too. */
function strip(method: "strip" | "lstrip" | "rstrip", text: string, characters: string): string {
  let [start, end] = [0, text.length];
  while (method !== "rstrip" && start < end && characters.includes(text[start])) start++;
  while (method !== "lstrip" && start < end && characters.includes(text[end - 1])) end--;
  return text.slice(start, end);
}

function range(first: number, second?: number, step = 1): number[] {
  const [start, stop] = second === undefined ? [0, first] : [first, second];
  return Array.from({ length: Math.ceil((stop - start) / step) }, (_, i) => start + i * step);
}

/** Python's `strftime` in the C locale. The library's own follows the machine's locale and clock. */
function strftime(date: Date, format: string): string {
  const name = (options: Intl.DateTimeFormatOptions) =>
    date.toLocaleDateString("en-US", { ...options, timeZone: "UTC" });
  const [year, month, day] = date.toISOString().slice(0, 10).split("-");
  const fields: Record<string, () => string> = {
    Y: () => year,
    y: () => year.slice(2),
    m: () => month,
    d: () => day,
    "-m": () => String(Number(month)),
    "-d": () => String(Number(day)),
    b: () => name({ month: "short" }),
    B: () => name({ month: "long" }),
    a: () => name({ weekday: "short" }),
    A: () => name({ weekday: "long" }),
    H: () => "00",
    M: () => "00",
    S: () => "00",
    "%": () => "%",
  };
  return format.replace(/%(-?.)/g, (directive, field: string) => fields[field]?.() ?? directive);
}
