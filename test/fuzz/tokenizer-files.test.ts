import fc from "fast-check";
import { expect, it, vi } from "vitest";
import { ChatTokenizer } from "../../packages/core/src/chat/tokenizer.js";
import { InputError } from "../../packages/core/src/errors.js";
import { fuzzing } from "../support/fuzz.js";
import { mutatedJson } from "../support/mutated-json.js";
import { type TokenizerName, tokenizerFiles } from "../support/tokenizers.js";

const STEP_TYPES = ["Sequence", "Replace", "Split", "FixedLength", "Metaspace", "Unigram", "WordPiece"];
const STEPS = [...STEP_TYPES, ...STEP_TYPES.map((type) => ({ type }))];

/** The library warns of a step that it cannot read, and goes on without it. */
const warn = vi.spyOn(console, "warn");

const textOf = async (name: TokenizerName, file: string) => (await tokenizerFiles(name).readText(file)) ?? "";

/** A tokenizer either works, or is refused with a message that says which files are at fault. */
async function worksOrIsRefused(name: TokenizerName, changes: Record<string, string | undefined>) {
  try {
    const tokenizer = await ChatTokenizer.load({ ...tokenizerFiles(name, changes), chatFormats: [] });
    const text = "the cat 12 é🙂</s>\n";
    const ids = [...tokenizer.encode(text), ...tokenizer.encodeChat([{ role: "user", content: text }])];
    expect(ids.filter((id) => tokenizer.vocabulary.bytes[id] === undefined)).toEqual([]);
    expect(tokenizer.decode(ids)).toBeTypeOf("string");
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    expect(error.message).toMatch(new RegExp(`${name}|chat template`));
  }
  expect(warn).not.toHaveBeenCalled();
}

it.each<[TokenizerName, string]>([
  ["sentencepiece", "tokenizer.json"],
  ["sentencepiece-legacy", "tokenizer.json"],
  ["formats/llama", "tokenizer.json"],
  ["sentencepiece", "tokenizer_config.json"],
  ["formats/kimi", "tokenizer_config.json"],
])("%s works or is refused, whatever its %s holds", async (name, file) => {
  const property = fc.asyncProperty(mutatedJson(JSON.parse(await textOf(name, file)), STEPS), (json) =>
    worksOrIsRefused(name, { [file]: JSON.stringify(json) }),
  );
  await fc.assert(property, fuzzing(25));
});

it("vocab.json and merges.txt work or are refused, whatever they hold", async () => {
  const sound = { vocab: { a: 0, t: 1, at: 2, "</s>": 3 }, merges: ["a t"], added: { "<x>": 4 } };
  const property = fc.asyncProperty(mutatedJson(sound, ["a t a", " "]), (json) => {
    const { vocab, merges, added } = json as Partial<typeof sound>;
    return worksOrIsRefused("sentencepiece", {
      "tokenizer.json": undefined,
      "vocab.json": JSON.stringify(vocab),
      "merges.txt": [merges]
        .flat()
        .map((line) => (typeof line === "string" ? line : JSON.stringify(line)))
        .join("\n"),
      "added_tokens.json": JSON.stringify(added),
    });
  });
  await fc.assert(property, fuzzing(40));
});

it("tiktoken.model works or is refused, whatever it holds", async () => {
  const sound = await textOf("formats/kimi", "tiktoken.model");
  const put = fc.constantFrom("", "\n", "\r\n", " ", "=", "A", "9", "\0", "é", "QUFB".repeat(10_000));
  const property = fc.asyncProperty(fc.nat(sound.length), fc.nat(8), put, (at, lost, text) =>
    worksOrIsRefused("formats/kimi", {
      "tiktoken.model": sound.slice(0, at) + text + sound.slice(at + lost),
    }),
  );
  await fc.assert(property, fuzzing(30));
});
