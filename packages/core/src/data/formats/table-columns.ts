import { InputError } from "../../errors.js";
import { meaningOf, PROMPT_FIELDS, STRUCTURED_FIELDS } from "../field-names.js";
import { parseJsonField } from "./json-values.js";

const MESSAGE_LIST = /^\s*\[\s*\{\s*["'](role|content)["']\s*:/i;
const MARKDOWN_RULE = /^\s*:?-{3,}:?\s*$/;
/** An error value, or a long number that has been rounded for display. */
const SPREADSHEET_DAMAGE = /^(#(NAME\?|VALUE!|REF!|DIV\/0!|NUM!|N\/A)|\d[.,]\d{1,5}E\+[1-9]\d)$/;
const NUMBER_OR_SENTENCE = /^-?\d[\d.,]*$|^\S*\s.*[.?!]$/s;
const JSON_START = /^\s*[[{]/;

/** Told of what is read but looks like a mistake. Each `kind` is worth saying once. */
export type Notice = (kind: string, text: string) => void;

/** Turns a table's lines of cells into rows. A fault is an `InputError` that does not name its place. */
export class TableColumns {
  private readonly names: string[];
  private readonly meanings: (string | undefined)[];
  private readonly promptNames: string[];

  constructor(
    header: readonly string[],
    private readonly maxJsonDepth: number,
    private readonly notice: Notice,
  ) {
    const names = header.map((name) => name.trim());
    this.names = names.slice(0, names.findLastIndex(Boolean) + 1);
    this.meanings = this.names.map(meaningOf);
    this.promptNames = this.names.filter((_, column) => PROMPT_FIELDS.includes(this.meanings[column] ?? ""));
    const seen = new Set<string>();
    const twice = this.names.find((name) => name && seen.size === seen.add(name).size);
    if (twice) throw new InputError(`the header has two columns named ${JSON.stringify(twice)}. Rename one.`);
    if (!this.meanings.some(Boolean) && this.names.some((name) => NUMBER_OR_SENTENCE.test(name))) {
      notice(
        "header",
        "this looks like a row, and is read as the header. If so, add one, such as prompt,answer.",
      );
    }
  }

  /** The fields of a line, without those whose cells are empty. Undefined if the line is no row. */
  read(cells: readonly string[]): Record<string, unknown> | undefined {
    if (cells.every((cell) => cell.trim() === "") || this.repeatsHeader(cells)) return undefined;
    this.checkWidth(cells);
    if (this.isMarkdownRule(cells)) return undefined;
    const entries: [string, unknown][] = [];
    for (const [column, name] of this.names.entries()) {
      const cell = cells[column];
      if (cell.trim() === "") continue;
      if (name) entries.push([name, this.valueOf(cell, column)]);
      // An unnamed first column is the index that pandas writes.
      else if (column > 0)
        throw new InputError(`column ${column + 1} has a value but no name in the header.`);
    }
    const fields = Object.fromEntries(entries);
    if (/^(grand )?totals?:?$/i.test(cells[0])) {
      this.notice(
        "total",
        "this looks like a row of totals, and is read as a task. Take it out if it is one.",
      );
    } else if (this.promptNames.length > 0 && !this.promptNames.some((name) => name in fields)) {
      this.notice("prompt", `its ${this.promptNames[0]} cell is empty. Take the row out if it is no task.`);
    }
    return fields;
  }

  /** The line of dashes under the header of a Markdown table. */
  private isMarkdownRule(cells: readonly string[]): boolean {
    return (
      this.names.length > 1 && this.names.every((name, column) => !name || MARKDOWN_RULE.test(cells[column]))
    );
  }

  /** Files that were joined have a header wherever one of them began. */
  private repeatsHeader(cells: readonly string[]): boolean {
    // A byte order mark hides the quotes of the first name from the parser.
    const nameIn = (cell?: string) => cell?.replace(/^\uFEFF?"(.*)"$/, "$1").trim();
    return this.names.length > 1 && this.names.every((name, column) => nameIn(cells[column]) === name);
  }

  private checkWidth(cells: readonly string[]): void {
    const { length } = this.names;
    if (cells.length >= length && !cells.slice(length).some((cell) => cell.trim() !== "")) return;
    if (cells[0].startsWith("```")) {
      throw new InputError("this is a Markdown code fence. Take out the lines of ```.");
    }
    const noun = cells.length === 1 ? "cell" : "cells";
    const count = `the row has ${cells.length} ${noun} and the header has ${length}`;
    throw new InputError(
      cells.length > length
        ? `${count}. Put double quotes around a cell that holds the separator.`
        : `${count}. Add the missing separators, or put double quotes around a cell that holds a line break.`,
    );
  }

  /** Cells stay text, since 007 may be a code and [1, 2] an interval. Only some have a structure. */
  private valueOf(cell: string, column: number): unknown {
    const name = this.names[column];
    const meaning = this.meanings[column] ?? "";
    if (meaning && SPREADSHEET_DAMAGE.test(cell)) {
      const cure = "If so, format the column as text and enter it again.";
      this.notice(
        "damage",
        `${name} is ${cell}, which a spreadsheet may have put in place of its value. ${cure}`,
      );
    }
    if (JSON_START.test(cell)) {
      if (STRUCTURED_FIELDS.includes(meaning) || MESSAGE_LIST.test(cell)) {
        return parseJsonField(cell, name, this.maxJsonDepth);
      }
      if (meaning.endsWith("answer") && /^\[["']/.test(cell)) {
        const cure = `For a list of accepted answers, put {"${meaning}": [...]} in a column named metadata.`;
        this.notice("list", `${name} looks like a list, and is read as one text. ${cure}`);
      }
    } else if (meaning === "rewards" || meaning === "tools") {
      return cell.split(/[,;\n]/).flatMap((item) => item.trim() || []);
    }
    return cell.includes("\r") ? cell.replace(/\r\n?/g, "\n") : cell;
  }
}
