import fc from "fast-check";
import { expect, it } from "vitest";
import { dumpJson, loadJson } from "../../packages/core/src/chat/jinja/python-json.js";
import { jsonEntries, outlineJson, parseJsonObject } from "../../packages/core/src/json-text.js";
import { fuzzing } from "../support/fuzz.js";

const space = fc.constantFrom("", "", " ", "\n\t\r");
const name = fc.constantFrom('"a"', '"\\u0061"', '"a\\""', '"b"', '"1"', '""', '"\\\\"', '"a\\":[{"');
const scalar = fc.oneof(
  name,
  fc.constantFrom("null", "true", "false", "1.0", "1E3", "1e-05", "-0.0", "12345678901234567890"),
  fc.double({ noNaN: true, noDefaultInfinity: true }).map(String),
  fc.string({ unit: "binary" }).map((text) => JSON.stringify(text)),
);

/** Well-formed JSON, with what `JSON.stringify` never writes: repeated names, escapes and odd spacing. */
const { value, object, array } = fc.letrec<Record<"value" | "object" | "array", string>>((tie) => {
  const spaced = (inner: fc.Arbitrary<string>) => fc.tuple(space, inner, space).map((all) => all.join(""));
  const member = fc.tuple(spaced(name), tie("value")).map((pair) => pair.join(":"));
  return {
    value: spaced(fc.oneof({ maxDepth: 3 }, scalar, tie("object"), tie("array"))),
    object: fc.array(member, { maxLength: 4 }).map((members) => `{${members.join()}}`),
    array: fc.array(tie("value"), { maxLength: 4 }).map((items) => `[${items.join()}]`),
  };
});

const damaged = fc
  .tuple(value, fc.nat(), fc.nat(3), fc.constantFrom("", '"', "\\", "]", "}", "[", "{", ":", ","))
  .map(([text, place, lost, extra]) => {
    const at = place % (text.length + 1);
    return text.slice(0, at) + extra + (lost === 3 ? "" : text.slice(at + lost));
  });

it("finds the member and the items that JSON.parse finds", () => {
  const property = fc.property(object, array, (members, items) => {
    const { member } = outlineJson(members, "a");
    expect(member && JSON.parse(member)).toEqual(JSON.parse(members).a);
    expect(JSON.parse(`{${jsonEntries(members).join()}}`)).toEqual(JSON.parse(members));
    expect(jsonEntries(items).map((item) => JSON.parse(item))).toEqual(JSON.parse(items));
    expect(outlineJson(`[${members}]`).depth).toBe(outlineJson(members).depth + 1);
  });
  fc.assert(property, fuzzing(200));
});

it("writes back the values that it read, in a form that it leaves alone", () => {
  const options = fc.record(
    { indent: fc.nat(2), sortKeys: fc.boolean(), ensureAscii: fc.boolean() },
    { requiredKeys: [] },
  );
  const property = fc.property(value, options, (text, chosen) => {
    const written = dumpJson(loadJson(text, String), chosen);
    expect(JSON.parse(written)).toEqual(JSON.parse(text));
    expect(dumpJson(loadJson(written, String), chosen)).toBe(written);
  });
  fc.assert(property, fuzzing(200));
});

it("comes to an end on damaged text, with nothing worse than a syntax error", () => {
  const property = fc.property(damaged, (text) => {
    expect(text).toContain(outlineJson(text, "a").member ?? "");
    for (const entry of jsonEntries(text)) expect(text).toContain(entry);
    expect(Array.isArray(parseJsonObject(text))).toBe(false);
    try {
      loadJson(text, String);
    } catch (error) {
      expect(error).toBeInstanceOf(SyntaxError);
    }
  });
  fc.assert(property, fuzzing(300));
});
