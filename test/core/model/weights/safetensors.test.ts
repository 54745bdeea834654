import { readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { InputError, SafetensorsFile, type TensorToWrite, writeSafetensors } from "espalier-rl";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { scratchFolder } from "../../../support/model-fixtures.js";

afterEach(() => vi.restoreAllMocks());

const scratchFile = () => join(scratchFolder(), "weights.safetensors");

function tensor(
  name: string,
  values: ArrayLike<number>,
  dtype: TensorToWrite["dtype"] = "float32",
): TensorToWrite {
  return { name, shape: [values.length], dtype, read: async () => Float32Array.from(values) };
}

async function opened(path: string): Promise<SafetensorsFile> {
  const file = await SafetensorsFile.open(path);
  onTestFinished(() => file.close());
  return file;
}

function rawFile(header: unknown, dataBytes: number, claimedLength?: bigint): Buffer {
  const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(claimedLength ?? BigInt(json.length));
  return Buffer.concat([length, json, Buffer.alloc(dataBytes)]);
}

const entry = (shape: number[], start: number, end: number, dtype = "F32") => ({
  dtype,
  shape,
  data_offsets: [start, end],
});

/** The methods that every file handle shares, and the one form of `write` that the writer uses. */
async function fileHandleMethods() {
  const handle = await open(scratchFile(), "w");
  await handle.close();
  return Object.getPrototypeOf(handle) as Pick<FileHandle, "sync"> & {
    write(bytes: Uint8Array, offset: number, length: number): Promise<{ bytesWritten: number }>;
  };
}

test("each type, an empty tensor and the metadata come back as written", async () => {
  const path = scratchFile();
  const tensors = [
    tensor("brain", [1, 1 + 2 ** -8, -3], "bfloat16"),
    tensor("half", [1 + 2 ** -8], "float16"),
    tensor("empty", []),
    { ...tensor("é", [0.1, 2, 3, 4]), shape: [2, 2] },
  ];
  await writeSafetensors(path, tensors, { step: "7" });
  const file = await opened(path);
  expect(file.metadata).toEqual({ step: "7" });
  expect(file.tensors.get("é")).toEqual({ dtype: "F32", shape: [2, 2] });
  expect(await file.read("brain")).toEqual(Float32Array.of(1, 1, -3));
  expect(await file.read("half")).toEqual(Float32Array.of(1 + 2 ** -8));
  expect(await file.read("empty")).toHaveLength(0);
  expect(await file.read("é")).toEqual(Float32Array.of(0.1, 2, 3, 4));
  await expect(file.read("other")).rejects.toThrow('has no tensor "other"');
  expect(readFileSync(path).readBigUInt64LE() % 8n).toBe(0n);
});

test.each(["float32", "bfloat16"] as const)("a %s tensor of several chunks is whole", async (dtype) => {
  const path = scratchFile();
  const values = new Float32Array(2 ** 22 + 5).map((_, index) => index % 251);
  await writeSafetensors(path, [{ name: "a", shape: [values.length], dtype, read: async () => values }]);
  const read = await (await opened(path)).read("a");
  expect(Buffer.from(read.buffer).equals(Buffer.from(values.buffer))).toBe(true);
});

test.each([
  ["no bytes", Buffer.alloc(0), "is truncated"],
  ["half a header", rawFile({}, 0, 50n), "ends inside its header"],
  ["missing data", rawFile({ a: entry([2], 0, 8) }, 7), "is truncated"],
  ["extra data", rawFile({ a: entry([2], 0, 8) }, 11), "3 bytes follow"],
  ["a header past the limit", rawFile({}, 0, 100_000_001n), "the limit is 100 MB"],
  ["a header that is not JSON", rawFile("{oops", 0), "not JSON"],
  ["a header that is a list", rawFile([], 0), "not JSON that lists tensors"],
  ["a negative size", rawFile({ a: entry([-2], 0, 8) }, 8), "a.shape"],
  ["a shape that does not fit", rawFile({ a: entry([3], 0, 8) }, 8), "does not fit"],
  ["overlapping tensors", rawFile({ a: entry([2], 0, 8), b: entry([2], 4, 12) }, 12), '"b" does not start'],
  ["a Git LFS pointer", Buffer.from("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"],
])("a file with %s is refused by name when it is opened", async (_, content, cause) => {
  const path = scratchFile();
  writeFileSync(path, content);
  const opening = SafetensorsFile.open(path);
  await expect(opening).rejects.toThrow(InputError);
  await expect(opening).rejects.toThrow(path);
  await expect(opening).rejects.toThrow(cause);
});

test("a tensor of another type is refused only when it is read", async () => {
  const path = scratchFile();
  writeFileSync(path, rawFile({ ids: entry([1], 0, 8, "I64") }, 8));
  await expect((await opened(path)).read("ids")).rejects.toThrow("as I64");
});

test("a file that shrinks while it is open gives an error, not zeros", async () => {
  const path = scratchFile();
  await writeSafetensors(path, [tensor("a", [1, 2, 3])]);
  const file = await opened(path);
  truncateSync(path, readFileSync(path).length - 2);
  await expect(file.read("a")).rejects.toThrow("is truncated");
});

test("a repeated name, or values that do not fit their shape, write nothing", async () => {
  const path = scratchFile();
  await expect(writeSafetensors(path, [tensor("a", [1]), tensor("a", [2])])).rejects.toThrow("already taken");
  await expect(writeSafetensors(path, [{ ...tensor("a", [1]), shape: [2] }])).rejects.toThrow("has 1 values");
  expect(readdirSync(dirname(path))).toEqual([]);
});

test("short writes lose nothing, and the file is synced before it appears", async () => {
  const path = scratchFile();
  const methods = await fileHandleMethods();
  const { write } = methods;
  vi.spyOn(methods, "write").mockImplementation(function (this: FileHandle, bytes, offset, length) {
    return write.call(this, bytes, offset, Math.min(length, 5));
  });
  const visibleAtSync: boolean[] = [];
  vi.spyOn(methods, "sync").mockImplementation(async () => {
    visibleAtSync.push(readdirSync(dirname(path)).includes("weights.safetensors"));
  });
  await writeSafetensors(path, [tensor("a", [1, 2, 3])]);
  expect(await (await opened(path)).read("a")).toEqual(Float32Array.of(1, 2, 3));
  expect(visibleAtSync).toEqual([false, true]);
});

test("when the disk fills, the earlier file still loads and nothing is left beside it", async () => {
  const path = scratchFile();
  await writeSafetensors(path, [tensor("a", [1])]);
  vi.spyOn(await fileHandleMethods(), "write").mockRejectedValue(
    new Error("ENOSPC: no space left on device"),
  );
  await expect(writeSafetensors(path, [tensor("a", [2])])).rejects.toThrow("ENOSPC");
  expect(await (await opened(path)).read("a")).toEqual(Float32Array.of(1));
  expect(readdirSync(dirname(path))).toEqual(["weights.safetensors"]);
});
