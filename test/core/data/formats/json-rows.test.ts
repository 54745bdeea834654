import { InputError, loadTasks } from "espalier-rl";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { JsonRowSplitter } from "../../../../packages/core/src/data/formats/json-rows.js";
import { parseJson } from "../../../../packages/core/src/data/formats/json-values.js";
import { readContent } from "../../../support/read-data.js";
import { userFolder } from "../../../support/user-folder.js";

const read = (content: string | Uint8Array, options = {}) =>
  loadTasks(userFolder({ "d.json": content })("d.json"), options);
const user = (content: string) => [{ role: "user", content }];

describe("a JSON file", () => {
  const rows = [{ prompt: 'é "{😀\\' }, { prompt: "a\u2028b\u0085c" }];
  const lines = rows.map((row) => JSON.stringify(row));
  const utf16 = (text: string) => Buffer.from(text, "utf16le");

  it.each<[string, string | Uint8Array]>([
    ["JSON Lines with U+2028 and U+0085 in a string", `${lines.join("\n")}\n`],
    ["CRLF, blank lines and no last newline", `\r\n${lines.join("\r\n \r\n")}`],
    ["files with byte order marks, joined", lines.map((line) => `\uFEFF${line}\n`).join("")],
    ["UTF-16LE", utf16(`\uFEFF${lines.join("\r\n")}`)],
    ["UTF-16BE", utf16(`\uFEFF${lines.join("\n")}`).swap16()],
    ["UTF-16 with no mark", utf16(lines.join("\n"))],
    ["an object around an array", JSON.stringify({ version: 1, data: rows })],
    ["an indented array", JSON.stringify(rows, null, 2)],
    ["indented objects", rows.map((row) => JSON.stringify(row, null, 2)).join("\n")],
  ])("may be %s", async (_, content) => {
    const expected = rows.map(({ prompt }, id) => ({ id: String(id), messages: user(prompt), metadata: {} }));
    expect(await read(content)).toEqual(expected);
  });

  it("gives the same rows wherever it is cut into chunks", () => {
    const object = fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 4, stringUnit: "grapheme" }));
    const property = fc.property(fc.array(object), fc.integer({ min: 1, max: 40 }), (objects, size) => {
      const texts = objects.map((value) => JSON.stringify(value));
      const bytes = Buffer.from(texts.join("\r\n"));
      const splitter = new JsonRowSplitter("f", { maxRowBytes: 2 ** 20, maxJsonDepth: 64 });
      const found = [];
      for (let at = 0; at < bytes.length; at += size)
        found.push(...splitter.push(bytes.subarray(at, at + size)));
      expect(splitter.finish()).toEqual([]);
      expect(found).toEqual(
        texts.map((text, index) => ({ fields: parseJson(text), file: "f", line: index + 1 })),
      );
    });
    fc.assert(property, { seed: 1 });
  });

  it.each<[string | Uint8Array, RegExp]>([
    ['{"a":1}\n\n{"a":oops}\n', /d.json:3: the row is not valid JSON/],
    ['{"a":1}\n{"a":2\n{"a":3}\n', /d.json:2: .*closing bracket/],
    ['{"a":1}\n{"a":"open\n{"a":3}\n', /d.json:2: a string runs past/],
    ['{"a":1}\n{"a":', /d.json:2: the file ends/],
    ['[{"a":1},', /no closing \]/],
    ['{"a":1}\n42\n', /d.json:2: expected a row/],
    ["prompt,answer\nhi,1\n", /d.json:1: expected a row/],
    [Buffer.from('{"a":1}\n{"a":"caf\xc3"}', "latin1"), /d.json:2: .*UTF-8/],
    ['{}\n{"messages":[{"role":"bot","content":"x"}]}', /d.json:2: messages\[0\].role must be one of/],
    ['{"messages":[{"role":"user"}]}', /messages\[0\].content is missing/],
    ['{"level":NaN}', /JSON has no NaN/],
    ['{"prompt":{}}', /prompt must be text or a list/],
    ["{'prompt': 'q'}", /Python's single quotes/],
    ["```json\n{}\n```", /d.json:1: .*code fence/],
    ['{"rewards":"exact"}', /rewards must be a list of names/],
    ["\n\n", /has no rows/],
  ])("is refused, with its line, for %j", async (content, message) => {
    const reading = read(content);
    await expect(reading).rejects.toThrow(message);
    await expect(reading).rejects.toBeInstanceOf(InputError);
  });

  it("is held to limits that an option can change", async () => {
    const nested = `{"a":${"[".repeat(64)}${"]".repeat(64)}}`;
    await expect(read(nested)).rejects.toThrow("limit of 64");
    expect(await read(nested, { maxJsonDepth: 65 })).toHaveLength(1);
    await expect(read(nested, { maxJsonDepth: 65, maxRowBytes: 100 })).rejects.toThrow("limit of 100 bytes");
  });

  it("keeps every digit of a long integer", async () => {
    const [task] = await read('{"id":12345678901234567891,"a":[-9007199254740993,9007199254740991,1e20]}');
    expect(task.id).toBe("12345678901234567891");
    expect(task.metadata.a).toEqual(["-9007199254740993", 9007199254740991, 1e20]);
  });

  it.each([
    ['{"a":"x\n{"a":2}\n{"a":{"b":3}\n{"a":4}\nno {}\n{"a":x}\n{"a":7}', [1, 3, 5, 6], [2, 4, 7]],
    ['[\n {\n  "a": "x,\n  "b": {}\n },\n {}\n]', [2], [6]],
  ])("is read on after each bad row of %j", async (content, bad, good) => {
    const { lines, problems } = await readContent("d.json", content);
    expect(problems).toEqual(bad.map((line) => expect.stringContaining(`d.json:${line}: `)));
    expect(lines).toEqual(good);
  });
});
