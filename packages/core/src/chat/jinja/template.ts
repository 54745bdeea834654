import { Environment, Template } from "@huggingface/jinja";
import { RenderBudget, TemplateLimitError } from "./budget.js";
import { PythonInterpreter } from "./interpreter.js";
import { type TemplateValue, templateValue } from "./python-json.js";

/** As in Jinja's sandbox, in which `transformers` renders. */
const LONGEST_RANGE = 100_000;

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

  /** `variables` is an object, each of whose members becomes a variable. See `RenderBudget` for its limits. */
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
    const budget = new RenderBudget([messages, tools, variables].filter((input) => input !== undefined));
    return String(new PythonInterpreter(scope, budget).evaluate(this.template.parsed, scope).value);
  }
}

function range(first: number, second?: number, step = 1): number[] {
  const [start, stop] = second === undefined ? [0, first] : [first, second];
  if (![start, stop, step].every(Number.isInteger)) throw new Error("range() takes integers");
  const length = Math.ceil((stop - start) / step);
  if (length > LONGEST_RANGE)
    throw new TemplateLimitError(`it asks for a range of more than ${LONGEST_RANGE}`);
  return Array.from({ length }, (_, i) => start + i * step);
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
  const written: Record<string, string> = {};
  return format.replace(/%(-?.)/g, (directive, field: string) => {
    written[field] ??= fields[field]?.() ?? directive;
    return written[field];
  });
}
