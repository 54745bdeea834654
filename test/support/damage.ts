import { rmSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { InputError } from "../../packages/core/src/errors.js";

/** Bytes that end a count, a string or a run, or make one huge. */
const TELLING = [
  "00",
  "7f",
  "80",
  "ff",
  "ffffffff",
  "ffffff7f",
  "feffffff0f",
  "feffffff07",
  "22",
  "5c",
  "0a",
  "2c",
  "7b",
];

/** One of the files, with a few bytes overwritten, added or taken out, or cut short. */
export function damagedBytes(files: readonly Uint8Array[]): fc.Arbitrary<Buffer> {
  const telling = fc.constantFrom(...TELLING).map((hex) => Buffer.from(hex, "hex"));
  const edit = fc.record({
    place: fc.noBias(fc.nat()),
    bytes: fc.oneof(telling, fc.uint8Array({ minLength: 1, maxLength: 2 })),
    how: fc.constantFrom("write", "write", "write", "write", "write", "add", "remove", "cut"),
  });
  return fc
    .tuple(fc.constantFrom(...files), fc.array(edit, { minLength: 1, maxLength: 3 }))
    .map(([file, edits]) =>
      edits.reduce<Buffer>((old, { place, bytes, how }) => {
        const at = place % (old.length + 1);
        const added = how === "write" || how === "add" ? [bytes] : [];
        const rest = how === "cut" ? old.length : how === "add" ? at : at + bytes.length;
        return Buffer.concat([old.subarray(0, at), ...added, old.subarray(rest)]);
      }, Buffer.from(file)),
    );
}

const oddValue = fc.oneof(
  fc.constantFrom(
    0,
    -1,
    1,
    2,
    3,
    0.5,
    1e-300,
    1e300,
    2 ** 13,
    2 ** 24,
    2 ** 30,
    2 ** 31,
    2 ** 40,
    2 ** 53 - 1,
  ),
  fc.constantFrom<unknown>(undefined, null, true, "", "1", [], {}, [[]], [null], { toString: 1 }, [
    { toString: 1 },
  ]),
  fc.constantFrom("__proto__", "constructor", "../a.safetensors", "\0"),
  fc.jsonValue({ maxDepth: 2 }),
);

/** The JSON, with a few values at any depth changed or removed, or set under any of the `moreKeys`. */
export function damagedJson(json: object, moreKeys: readonly string[] = []): fc.Arbitrary<string> {
  const paths = [...pathsIn(json), ...[...moreKeys, "__proto__"].map((key) => [key])];
  const edit = fc.tuple(fc.noBias(fc.constantFrom(...paths)), oddValue);
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      JSON.stringify(edits.reduce<unknown>((all, [path, value]) => withValue(all, path, value), json)),
    );
}

function pathsIn(value: unknown): string[][] {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, inner]) => [
    [key],
    ...pathsIn(inner).map((path) => [key, ...path]),
  ]);
}

function withValue(holder: unknown, [key, ...rest]: readonly string[], value: unknown): unknown {
  if (key === undefined) return value;
  const changed = { ...Object(holder), [key]: withValue(Object(holder)[key], rest, value) };
  return Array.isArray(holder) ? Object.values(changed) : changed;
}

/** Writes a file anew. Some file systems wait for the disk when one is overwritten. */
export function replaceFile(path: string, content: string | Uint8Array): void {
  rmSync(path, { force: true });
  writeFileSync(path, content);
}

/** The result of some work, or undefined if it is refused with a message that names the input. */
export async function unlessRefused<Result>(
  name: string,
  work: () => Promise<Result>,
): Promise<Result | undefined> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof InputError && error.message.includes(name)) return undefined;
    throw error;
  }
}
