import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, it } from "vitest";
import { readContent } from "../../../support/read-data.js";

const user = (content: string) => [{ role: "user", content }];
const CLEAN = 'prompt,answer,level\n"Café, ""x""\nor y?",007,a\n12,12345678901234567890,b\n';
const TASKS = [
  { id: "0", messages: user('Café, "x"\nor y?'), metadata: { answer: "007", level: "a" } },
  { id: "1", messages: user("12"), metadata: { answer: "12345678901234567890", level: "b" } },
];
const separatedBy = (separator: string) => CLEAN.replace(/,(?! )/g, separator);

it.each<[string, string | Uint8Array, string?]>([
  ["nothing odd", CLEAN],
  ["a byte order mark before a quoted name", `\uFEFF${CLEAN.replace("prompt", '"prompt"')}`],
  ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
  ["CR, and none at the end", CLEAN.trim().replaceAll("\n", "\r")],
  ["blank lines and rows of separators", `\n${CLEAN.replace("a\n", "a\n\n  \n,,\n")},,\n`],
  ["semicolons", separatedBy(";")],
  ["tabs", separatedBy("\t"), "d.TSV"],
  ["Excel's Unicode text", Buffer.from(`\uFEFF${separatedBy("\t")}`, "utf16le"), "d.txt"],
  ["Windows-1252", Buffer.from(CLEAN, "latin1")],
  ["a sep= line", `sep=^\r\n${separatedBy("^")}`],
  ["spaces after separators", separatedBy(", ").replace("\n12", "\n 12 ")],
  ["a separator after each row", CLEAN.replace(/(level|a|b)\n/g, "$1,\n")],
  ["a title", `Prompt,,\n"Made, by me",today\n\n${CLEAN}`],
  ["names in capitals, with spaces", CLEAN.replace("prompt,answer,level", "Prompt ,ANSWER,Level ")],
  ["pandas' index", `,${CLEAN.replace('\n"', '\n0,"').replace("\n12", "\n1,12")}`],
  ["a second header", CLEAN.replace("\n12", "\nprompt,answer,level\n12")],
  ["a second header with a byte order mark", CLEAN.replace("\n12", '\n\uFEFF"prompt","answer","level"\n12')],
  ["a space after a closing quote", CLEAN.replace('y?",', 'y?" ,')],
  ["gzip", gzipSync(CLEAN), "d.csv.gz"],
])("a table with %s gives the same tasks", async (_, content, name = "d.csv") => {
  const { tasks, problems } = await readContent(name, content);
  expect(problems).toEqual([]);
  expect(tasks()).toEqual(TASKS);
});

it.each<[string, object[]]>([
  ["Sums\n\nproblem;result\n1,5;2\n", [{ problem: "1,5", result: "2" }]],
  ["| prompt | answer |\n|---|:---:|\n| q | --- |\n", [{ prompt: "q", answer: "---" }]],
  ["word,kind\nhi,text\n", [{ word: "hi", kind: "text" }]],
  ["prompt\nHi, you\nBye\n", [{ prompt: "Hi, you" }, { prompt: "Bye" }]],
  ['prompt\tanswer\n"Hi" is 2" long\t\n', [{ prompt: '"Hi" is 2" long' }]],
  ['prompt,answer\n" a ", à \n', [{ prompt: " a ", answer: "à" }]],
  ['prompt,answer\n"""Doc""\nx","[1, 2]"\n', [{ prompt: '"Doc"\nx', answer: "[1, 2]" }]],
  ["prompt,completion\nx = ,  1\n", [{ prompt: "x = ", completion: "  1" }]],
  [
    'rewards,tools,metadata\n"a, b","[""t""]","{""n"": 1}"',
    [{ rewards: ["a", "b"], tools: ["t"], metadata: { n: 1 } }],
  ],
  ['chosen\n"[{""role"": ""user"", ""content"": ""q""}]"', [{ chosen: user("q") }]],
])("%j is read as it was meant", async (content, fields) => {
  expect(await readContent("d.csv", content)).toMatchObject({ fields, problems: [] });
});

it.each<[string | Uint8Array, RegExp]>([
  ['prompt,answer\r\n"a\r\nb",1\r\n\r\nc, d,2\r\n', /d.csv:5: the row has 3 cells and the header has 2/],
  ["Title\nprompt,answer\na\n", /d.csv:3: the row has 1 cell and/],
  ['prompt,answer\na,1\n"b,2\nc,3\n', /d.csv:3: .*not closed/],
  ['prompt,answer\n"a,1\nsay "b" now,2\n', /d.csv:2: .*not closed/],
  ['prompt,answer\n"say \\"b\\" now",2\n', /d.csv:2: a quoted cell has \\" for a quote/],
  ["prompt,answer,answer\na,1,2\n", /d.csv:1: .*two columns named "answer"/],
  ["prompt,,answer\na,1,2\n", /d.csv:2: column 2 has a value but no name/],
  ["prompt\n\"[{'role': 'user', 'content': 'q'}]\"\n", /d.csv:2: prompt is not valid JSON.*json.dumps/],
  [`metadata\n${"[".repeat(65)}\n`, /d.csv:2: .*limit of 64/],
  [`prompt\na\n${"x".repeat(300)}\n`, /d.csv:3: .*limit of 200 bytes/],
])("fault %# is named with its line", async (content, message) => {
  const { problems } = await readContent("d.csv", content, { maxRowBytes: 200 });
  expect(problems).toEqual([expect.stringMatching(message)]);
});

it("what may be no task, or is left out, gets one warning of each kind", async () => {
  const { warnings } = await readContent(
    "d.csv",
    "Title\nprompt,answer\n,1\n,2\nq,['a']\nTotal,3\nq,1.23457E+19\nq,#NAME?\n",
  );
  const patterns = [
    /:2: .*header/,
    /:3: .*prompt cell is empty/,
    /:5: .*like a list/,
    /:6: .*totals/,
    /:7: .*spreadsheet/,
  ];
  expect(warnings).toEqual(patterns.map((pattern) => expect.stringMatching(pattern)));
});

it("a missing header gets a warning", async () => {
  const { warnings } = await readContent("d.csv", "What is 2+2?,4\nAnd 3+3?,6\n");
  expect(warnings).toEqual([expect.stringMatching(/:1: this looks like a row, and is read as the header/)]);
});

it("any text comes back from a table of many chunks, on the right lines", async () => {
  const unit = fc.constantFrom(..."ab ,;\t\n\"'é😀");
  const texts = fc.sample(fc.string({ unit, minLength: 10, maxLength: 60 }), { seed: 1, numRuns: 6000 });
  const written = texts.map((text, id) => `${id},"${text.replaceAll('"', '""')}"\r\n`);
  const { fields, lines, problems } = await readContent("d.csv", `id,text\r\n${written.join("")}`);
  expect(problems).toEqual([]);
  expect(fields.map(({ text }) => text)).toEqual(texts);
  expect(lines.at(-1)).toBe(1 + written.slice(0, -1).join("").split("\n").length);
});
