import { constants, type FileHandle, open } from "node:fs/promises";
import { z } from "zod";
import { errorCode, writeAtomically } from "../../atomic-file.js";
import { collectGarbage } from "../../collect-garbage.js";
import type { Dtype } from "../../contracts/backend.js";
import type { TensorValues } from "../../contracts/model.js";
import { InputError, messageOf } from "../../errors.js";
import { outlineJson, parseJsonObject } from "../../json-text.js";
import { MOST_JSON_DEPTH } from "../layout.js";
import { type FloatFormat, narrow, widen } from "./precision.js";

/** A tensor in a safetensors file. */
export interface TensorInfo {
  /** As the file names it: `F32`, `F16`, `BF16`, or a type that cannot be read as weights, such as `I64`. */
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** A tensor to write. `read` is called once, when its turn comes. */
export interface TensorToWrite {
  readonly name: string;
  readonly shape: readonly number[];
  readonly dtype: Dtype | "float16";
  read(): TensorValues;
}

const MAX_HEADER_BYTES = 100_000_000;
/** Left alone, V8 frees written chunks by full collections, which would take most of a large save's time. */
const MOST_GARBAGE_BYTES = 4 * 2 ** 20;
/** The header's length comes first, as a 64-bit integer. */
const LENGTH_BYTES = 8;
/** Keeps each read or write far below Node's 2 GiB limit, and each conversion to a few milliseconds. */
const CHUNK_ELEMENTS = 1 << 21;
const ELEMENT_BYTES: Record<FloatFormat, number> = { F32: 4, F16: 2, BF16: 2 };
const KNOWN_BYTES = new Map(Object.entries({ ...ELEMENT_BYTES, U8: 1, F8_E4M3: 1, I32: 4 }));
const FORMATS = { float32: "F32", float16: "F16", bfloat16: "BF16" } as const;

const size = z.int().nonnegative();
const entrySchema = z.object({
  dtype: z.string(),
  shape: z.array(size),
  data_offsets: z.tuple([size, size]),
});
const metadataSchema = z.record(z.string(), z.string()).nullish();

type Entry = z.infer<typeof entrySchema>;

/** Whether tensors of this type can be read as float32. */
export function isFloatFormat(dtype: string): dtype is FloatFormat {
  return Object.hasOwn(ELEMENT_BYTES, dtype);
}

/** The number of elements in a tensor of this shape. */
export function elementCount(shape: readonly number[]): number {
  return shape.reduce((product, length) => product * length, 1);
}

/** An open safetensors file. Opening it checks the header against the file's size, and reads no tensor. */
export class SafetensorsFile {
  readonly tensors: ReadonlyMap<string, TensorInfo>;

  private constructor(
    readonly path: string,
    readonly metadata: Readonly<Record<string, string>>,
    private readonly entries: ReadonlyMap<string, Entry>,
    private readonly dataStart: number,
    private readonly file: FileHandle,
  ) {
    this.tensors = new Map([...entries].map(([name, { dtype, shape }]) => [name, { dtype, shape }]));
  }

  /** Throws an `InputError` that names the file if it is missing, truncated or corrupt. */
  static async open(path: string): Promise<SafetensorsFile> {
    // Opening a pipe would otherwise wait for a writer.
    const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK).catch((error: unknown) => {
      if (errorCode(error) === "ENOENT") throw new InputError(`${path} is missing.`);
      throw new InputError(`Cannot open ${path}: ${messageOf(error)}`);
    });
    try {
      const stats = await file.stat();
      if (!stats.isFile()) throw corrupt(path, "it is not a file");
      const header = await readHeader(file, path, stats.size);
      const { metadata, entries } = parseHeader(header, path);
      const dataStart = LENGTH_BYTES + header.length;
      checkLayout(entries, path, dataStart, stats.size);
      return new SafetensorsFile(path, metadata, entries, dataStart, file);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  /** One tensor as float32, or `count` of its elements from `first` on. */
  async read(name: string, first = 0, count?: number): Promise<Float32Array> {
    const entry = this.entryOf(name);
    const format = entry.dtype;
    if (!isFloatFormat(format)) {
      throw new InputError(`${this.path} stores "${name}" as ${format}. Only F32, F16 and BF16 can be read.`);
    }
    const total = elementCount(entry.shape);
    const length = count ?? total - first;
    if (!(first >= 0 && length >= 0 && first + length <= total)) {
      throw new RangeError(`"${name}" has ${total} elements, so not ${length} from ${first} on.`);
    }
    const values = new Float32Array(length);
    const halves = new Uint16Array(format === "F32" ? 0 : Math.min(values.length, CHUNK_ELEMENTS));
    for (let start = 0; start < values.length; start += CHUNK_ELEMENTS) {
      const chunk = values.subarray(start, start + CHUNK_ELEMENTS);
      const position = this.dataStart + entry.data_offsets[0] + (first + start) * ELEMENT_BYTES[format];
      if (format === "F32") {
        await readAll(this.file, this.path, bytesOf(chunk), position);
      } else {
        const stored = halves.subarray(0, chunk.length);
        await readAll(this.file, this.path, bytesOf(stored), position);
        widen(format, stored, chunk);
      }
    }
    return values;
  }

  /** `count` of a tensor's bytes from `first` on, for the types that hold quantized numbers. */
  async readBytes(name: string, first: number, count: number): Promise<Uint8Array> {
    const [start, end] = this.entryOf(name).data_offsets;
    if (!(first >= 0 && count >= 0 && first + count <= end - start)) {
      throw new RangeError(`"${name}" has ${end - start} bytes, so not ${count} from ${first} on.`);
    }
    const bytes = new Uint8Array(count);
    for (let done = 0; done < count; done += CHUNK_ELEMENTS) {
      const chunk = bytes.subarray(done, done + CHUNK_ELEMENTS);
      await readAll(this.file, this.path, chunk, this.dataStart + start + first + done);
    }
    return bytes;
  }

  /** It may be called twice. */
  close(): Promise<void> {
    return this.file.close();
  }

  private entryOf(name: string): Entry {
    const entry = this.entries.get(name);
    if (!entry) throw new InputError(`${this.path} has no tensor "${name}".`);
    return entry;
  }
}

/**
 * Writes tensors in the order given, holding one chunk at a time. The same input gives the same bytes.
 * The file appears whole or not at all.
 */
export async function writeSafetensors(
  path: string,
  tensors: readonly TensorToWrite[],
  metadata?: Readonly<Record<string, string>>,
): Promise<void> {
  const header = encodeHeader(tensors, metadata);
  async function* chunks(): AsyncIterable<Uint8Array> {
    yield header;
    let garbageBytes = 0;
    for (const tensor of tensors) {
      for await (const bytes of encodeTensor(tensor)) {
        yield bytes;
        garbageBytes += bytes.length;
        if (garbageBytes < MOST_GARBAGE_BYTES) continue;
        collectGarbage("young");
        garbageBytes = 0;
      }
    }
  }
  await writeAtomically(path, chunks());
}

function encodeHeader(tensors: readonly TensorToWrite[], metadata?: Readonly<Record<string, string>>) {
  const fields = new Map<string, unknown>([["__metadata__", metadata]]);
  let offset = 0;
  for (const { name, shape, dtype } of tensors) {
    if (fields.has(name)) throw new Error(`The tensor name "${name}" is already taken.`);
    const end = offset + elementCount(shape) * ELEMENT_BYTES[FORMATS[dtype]];
    fields.set(name, { dtype: FORMATS[dtype], shape, data_offsets: [offset, end] });
    offset = end;
  }
  const json = Buffer.from(JSON.stringify(Object.fromEntries(fields)));
  // Spaces pad the header to a multiple of 8 bytes, so that readers which map the file get aligned tensors.
  const header = Buffer.alloc(LENGTH_BYTES + Math.ceil(json.length / 8) * 8, " ");
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_BYTES));
  json.copy(header, LENGTH_BYTES);
  return header;
}

/** The chunks of a tensor that may come whole. */
export async function* chunksOf(values: TensorValues): AsyncIterable<Float32Array> {
  if (Symbol.asyncIterator in values) yield* values;
  else yield values;
}

async function* encodeTensor(tensor: TensorToWrite): AsyncIterable<Uint8Array> {
  const { name, shape, dtype } = tensor;
  let count = 0;
  for await (const values of chunksOf(tensor.read())) {
    count += values.length;
    yield* encodeValues(values, FORMATS[dtype]);
  }
  if (count !== elementCount(shape)) {
    throw new Error(`The tensor "${name}" has ${count} values, but its shape is [${shape}].`);
  }
}

/** Each chunk must be used before the next is asked for, since they share a buffer. */
function* encodeValues(values: Float32Array, format: FloatFormat): Iterable<Uint8Array> {
  const halves = new Uint16Array(format === "F32" ? 0 : Math.min(values.length, CHUNK_ELEMENTS));
  for (let start = 0; start < values.length; start += CHUNK_ELEMENTS) {
    const chunk = values.subarray(start, start + CHUNK_ELEMENTS);
    if (format === "F32") {
      yield bytesOf(chunk);
    } else {
      const stored = halves.subarray(0, chunk.length);
      narrow(format, chunk, stored);
      yield bytesOf(stored);
    }
  }
}

async function readHeader(file: FileHandle, path: string, fileBytes: number): Promise<Buffer> {
  if (fileBytes < LENGTH_BYTES) throw truncated(path, `it has only ${fileBytes} bytes`);
  const prefix = Buffer.alloc(LENGTH_BYTES);
  await readAll(file, path, prefix, 0);
  if (prefix.toString("latin1") === "version ") {
    throw new InputError(`${path} is a Git LFS pointer, not the weights. Run "git lfs pull" in its folder.`);
  }
  const length = prefix.readBigUInt64LE();
  if (length > MAX_HEADER_BYTES) {
    throw corrupt(path, `its header claims ${length} bytes, and the limit is 100 MB`);
  }
  if (LENGTH_BYTES + Number(length) > fileBytes) throw truncated(path, "it ends inside its header");
  const header = Buffer.alloc(Number(length));
  await readAll(file, path, header, LENGTH_BYTES);
  return header;
}

function parseHeader(header: Buffer, path: string) {
  const text = header.toString("utf8");
  const json = outlineJson(text).depth <= MOST_JSON_DEPTH && parseJsonObject(text);
  if (!json) throw corrupt(path, "its header is not JSON that lists tensors");
  const checked = <Value>(schema: z.ZodType<Value>, key: string, value: unknown): Value => {
    const parsed = schema.safeParse(value);
    if (parsed.success) return parsed.data;
    const [issue] = parsed.error.issues;
    const place = JSON.stringify([key, ...issue.path].join("."));
    throw corrupt(path, `its header is wrong at ${place} (${issue.message})`);
  };
  // One by one, since a schema of the whole would pass over a tensor that is named `__proto__`.
  const { __metadata__: metadata, ...tensors } = json;
  return {
    metadata: checked(metadataSchema, "__metadata__", metadata) ?? {},
    entries: new Map(Object.entries(tensors).map(([name, it]) => [name, checked(entrySchema, name, it)])),
  };
}

/** The format requires the tensors to cover the rest of the file exactly, with no gap and no overlap. */
function checkLayout(entries: ReadonlyMap<string, Entry>, path: string, start: number, fileBytes: number) {
  const inOrder = [...entries].sort(
    ([, { data_offsets: a }], [, { data_offsets: b }]) => a[0] - b[0] || a[1] - b[1],
  );
  let covered = 0;
  for (const [name, { dtype, shape, data_offsets: offsets }] of inOrder) {
    const bytes = offsets[1] - offsets[0];
    const each = KNOWN_BYTES.get(dtype);
    if (bytes < 0 || (each && bytes !== elementCount(shape) * each)) {
      throw corrupt(path, `${JSON.stringify(name)} has ${bytes} bytes, which does not fit [${shape}]`);
    }
    if (offsets[0] !== covered) {
      throw corrupt(path, `${JSON.stringify(name)} does not start where the tensor before it ends`);
    }
    covered = offsets[1];
  }
  const expected = start + covered;
  if (fileBytes < expected) throw truncated(path, `it has ${fileBytes} of its ${expected} bytes`);
  if (fileBytes > expected) throw corrupt(path, `${fileBytes - expected} bytes follow its last tensor`);
}

async function readAll(file: FileHandle, path: string, target: Uint8Array, position: number): Promise<void> {
  for (let done = 0; done < target.length; ) {
    const { bytesRead } = await file.read(target, done, target.length - done, position + done);
    if (bytesRead === 0) throw truncated(path, "it became shorter while it was being read");
    done += bytesRead;
  }
}

function bytesOf(values: Float32Array | Uint16Array): Uint8Array {
  return new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
}

function truncated(path: string, detail: string): InputError {
  return new InputError(`${path} is truncated: ${detail}. Delete it, and copy or download it again.`);
}

function corrupt(path: string, detail: string): InputError {
  return new InputError(
    `${path} is not a valid safetensors file: ${detail}. Delete it, and copy or download it again.`,
  );
}
