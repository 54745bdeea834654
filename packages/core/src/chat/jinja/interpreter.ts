import { type Environment, Interpreter } from "@huggingface/jinja";
import type { RenderBudget } from "./budget.js";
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

/** The library's interpreter, held to a budget, and corrected where it differs from Python's. */
export class PythonInterpreter extends Interpreter {
  /** The node that is about to be evaluated only for one of its members, or for its length. */
  private lookedInto?: SyntaxNode;

  constructor(
    scope: Environment,
    private readonly budget: RenderBudget,
  ) {
    super(scope);
  }

  /** Every expression passes through here. */
  evaluate(node: SyntaxNode | undefined, scope: Environment): TemplateValue {
    const isLookedInto =
      node === this.lookedInto && (node?.type === "Identifier" || node?.computed === false);
    this.lookedInto = node?.filter?.value === "length" ? node.operand : node?.object;
    const result: TemplateValue | undefined = this.corrected(node, scope) ?? super.evaluate(node, scope);
    // The library gives nothing at all for the first or last item of an empty list.
    if (!result) return super.evaluate(undefined, scope);
    if (isLookedInto && typeof result.value !== "string") this.budget.countSteps(1);
    else this.budget.countValue(result);
    // Namespaces can hold one another, so what one holds has no size that could be counted.
    if (result.type === "NamespaceValue") result.toString = namespaceText;
    return result;
  }

  /** Every loop's body passes through here, though it may have no expression. */
  renderBlock(statements: readonly SyntaxNode[], scope: Environment): string {
    this.budget.countSteps(1 + statements.length);
    const text: string = super.renderBlock(statements, scope);
    this.budget.checkSize(text.length);
    return text;
  }

  private corrected(node: SyntaxNode | undefined, scope: Environment): TemplateValue | undefined {
    if (node?.type === "MemberExpression") return this.dictMethod(node, scope);
    if (node?.type === "CallExpression") return this.strip(node, scope);
    if (node?.type !== "FilterExpression") return undefined;
    const name = (node.filter?.callee ?? node.filter)?.value;
    if (name === "join") return this.join(node, scope);
    return name === "tojson" ? this.toJson(node, scope) : undefined;
  }

  /** A method comes before a key, so `properties.items()` works for a tool with a parameter `items`. */
  private dictMethod({ object, property, computed }: SyntaxNode, scope: Environment) {
    if (computed || !DICT_METHODS.includes(property?.value)) return undefined;
    const { type, builtins } = this.evaluate(object, scope);
    return type === "ObjectValue" ? builtins?.get(property?.value) : undefined;
  }

  /** The library's own ignores its argument, so `lstrip("\n")` would take a reply's indentation too. */
  private strip({ callee, args = [] }: SyntaxNode, scope: Environment): TemplateValue | undefined {
    const method = callee?.property?.value;
    if ((method !== "strip" && method !== "lstrip" && method !== "rstrip") || args.length === 0) {
      return undefined;
    }
    const [text, characters] = [callee?.object, args[0]].map((part) => this.evaluate(part, scope).value);
    if (typeof text !== "string" || typeof characters !== "string") return undefined;
    const unwanted = new Set(characters.split(""));
    let [start, end] = [0, text.length];
    while (method !== "rstrip" && start < end && unwanted.has(text[start])) start++;
    while (method !== "lstrip" && start < end && unwanted.has(text[end - 1])) end--;
    return templateValue.string(text.slice(start, end));
  }

  /** The library's own would leave out the `null` of a tool's `enum`. */
  private join({ operand, filter }: SyntaxNode, scope: Environment): TemplateValue | undefined {
    if (filter?.args?.length !== 1 || filter.args[0].key) return undefined;
    const [items, separator] = [operand, filter.args[0]].map((part) => this.evaluate(part, scope).value);
    if (!Array.isArray(items) || typeof separator !== "string") return undefined;
    this.budget.checkSize(items.length * separator.length);
    return templateValue.string(items.map(pythonText).join(separator));
  }

  private toJson({ operand, filter }: SyntaxNode, scope: Environment): TemplateValue {
    const keyword = (name: string): unknown => {
      const argument = filter?.args?.find(({ key }) => key?.value === name);
      return argument && this.evaluate(argument.value, scope).value;
    };
    const indent = keyword("indent");
    const separators = keyword("separators");
    const options: DumpOptions = {
      indent: typeof indent === "number" ? indent : undefined,
      separators: Array.isArray(separators)
        ? [String(separators[0].value), String(separators[1].value)]
        : undefined,
      sortKeys: keyword("sort_keys") === true,
      ensureAscii: keyword("ensure_ascii") === true,
      onSpacing: this.budget.checkSize,
    };
    const value = this.evaluate(operand, scope);
    if (value.type === "NamespaceValue") throw new Error("a namespace cannot be written as JSON");
    return templateValue.string(dumpJson(value, options));
  }
}

function namespaceText(): string {
  return "<Namespace>";
}

/** Python's `str` of a scalar. */
function pythonText(item: TemplateValue): string {
  if (item.type === "NullValue") return "None";
  if (typeof item.value === "boolean") return item.value ? "True" : "False";
  return typeof item.value === "string" ? item.value : item.value === undefined ? "" : dumpJson(item);
}
