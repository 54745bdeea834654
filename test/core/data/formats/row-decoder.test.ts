import { expect, it } from "vitest";
import { readContent } from "../../../support/read-data.js";

const read = (name: string, bytes: string) => readContent(name, Buffer.from(bytes, "latin1"));
const FILLER = `${"x".repeat(999)}\n`.repeat(140);

it.each([
  ["It\x92s \x805 \x96 3\xd74\xbd", "It’s €5 – 3×4½"],
  ["\x84gro\xdf\x93 \xab\xa0\xe9t\xe9\xa0\xbb", "„groß“ «\u00a0été\u00a0»"],
  ["\xbfQu\xe9 a\xf1o? informa\xe7\xf5es", "¿Qué año? informações"],
])("Windows-1252 is read with one warning that shows it: %#", async (bytes, prompt) => {
  const table = await read("d.csv", `prompt\nok\n${bytes}\n${bytes}\n`);
  expect(table).toMatchObject({ fields: [{ prompt: "ok" }, { prompt }, { prompt }], problems: [] });
  expect(table.warnings).toEqual([expect.stringMatching(/d.csv:3: .*read as Windows-1252/)]);
  expect(table.warnings[0]).toContain(prompt);
  expect(await read("d.jsonl", `{"prompt":"${bytes}"}`)).toMatchObject({
    fields: [{ prompt }],
    problems: [],
  });
});

it.each([
  ["UTF-8 before a damaged byte", "prompt\ncaf\xc3\xa9\ncaf\xe9\n"],
  ["UTF-8 after a damaged byte", "prompt\nok\ncaf\xe9\ncaf\xc3\xa9\n"],
  ["a UTF-8 byte order mark", "\xef\xbb\xbfprompt\nok\ncaf\xe9\n"],
  ["UTF-8 that has lost a byte", "prompt\nok\nIt\xe2\x80s\n"],
  ["Russian", "prompt\nok\n\xcf\xf0\xe8\xe2\xe5\xf2\n"],
  ["Chinese", "prompt\nok\n\xc4\xe3\xba\xc3\n"],
  ["Japanese", "prompt\nok\n\x82\xb1\x82\xf1\x82\xc9\x82\xbf\x82\xcd\n"],
  ["Polish", "prompt\nok\nma\xb3ego\n"],
  ["Mac Roman", "prompt\nok\ncaf\x8e\n"],
])("%s is refused, and nothing is assumed", async (_, bytes) => {
  const { problems, warnings } = await read("d.csv", bytes);
  expect(problems).toEqual([expect.stringMatching(/d.csv:3: the row is not UTF-8.*CSV UTF-8/)]);
  expect(warnings).toEqual([]);
});

it.each([
  ["caf\xe9", "caf\xc3\xa9", /d.csv:283: .*which line 142 was taken for/],
  ["caf\xc3\xa9", "caf\xe9", /d.csv:283: the row is not UTF-8/],
])("two encodings are refused however far apart they are: %#", async (first, second, message) => {
  const { problems } = await read("d.csv", `prompt\n${FILLER}${first}\n${FILLER}${second}\n`);
  expect(problems).toEqual([expect.stringMatching(message)]);
});
