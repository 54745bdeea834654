import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

// Field numbers, from the descriptors in the tinker client's tinker_public_pb2.
const REQUEST = { modelId: 1, seqId: 2, data: 3, lossFn: 4, lossConfig: 5, forwardOnly: 6, lossConfigV2: 7 };
const DATUM = { modelInput: 1, lossInputs: 2 };
const CHUNK = { encodedText: 1, tokens: 1 };
const TENSOR = { dense: 1, dtype: 3, shape: 4 };
const ENTRY = { key: 1, value: 2, number: 1 };
const OUTPUT = { records: 2, metrics: 3, fields: 2 };
const BATCHED = { data: 1, offsets: 2, dtype: 3 };
const SAMPLES = { sequences: 1, promptLogprobs: 2, tokens: 2, logprobs: 3 };
const DTYPE = { float32: 1, int64: 2, bfloat16: 4 };

/** The media type of these messages. */
export const PROTOBUF = "application/x-protobuf";

/** One sequence of a pass. Each of `inputs` has a number for each token after the first. */
export interface Datum {
  readonly tokens: readonly number[];
  readonly inputs: Readonly<Record<string, Float32Array>>;
}

/** One request's sequences, and the server's loss to run on them. */
export interface Pass {
  readonly data: readonly Datum[];
  readonly lossFn: string;
  readonly lossConfig?: Readonly<Record<string, number>>;
  readonly forwardOnly: boolean;
}

/** What a pass returns. */
export interface PassOutput {
  /** By datum, the logprob of each token after the first. */
  readonly logprobs: Float32Array[];
  /** The names of its outputs for each datum, and of its metrics. */
  readonly fields: readonly string[];
  readonly metrics: readonly string[];
}

/** The first sequence of a sampling request. */
export interface SampleOutput {
  readonly tokens: Int32Array;
  readonly logprobs: Float32Array;
  readonly promptLogprobs: Float32Array;
}

/** A `ForwardBackwardRequest`. */
export function encodePass(modelId: string, seqId: number, pass: Pass): Uint8Array {
  const writer = new BinaryWriter();
  const field = (number: number) => writer.tag(number, WireType.LengthDelimited);
  const entry = (number: number, key: string) =>
    field(number).fork().tag(ENTRY.key, WireType.LengthDelimited).string(key);
  const tensor = (name: string, values: Float32Array | BigInt64Array) => {
    entry(DATUM.lossInputs, name);
    field(ENTRY.value).fork();
    field(TENSOR.dense).bytes(bytesOf(values));
    writer
      .tag(TENSOR.dtype, WireType.Varint)
      .int32(values instanceof Float32Array ? DTYPE.float32 : DTYPE.int64);
    field(TENSOR.shape).fork().int64(values.length).join().join().join();
  };

  field(REQUEST.modelId).string(modelId);
  writer.tag(REQUEST.seqId, WireType.Varint).int32(seqId);
  for (const { tokens, inputs } of pass.data) {
    for (const number of [REQUEST.data, DATUM.modelInput, CHUNK.encodedText]) field(number).fork();
    field(CHUNK.tokens).bytes(bytesOf(Int32Array.from(tokens.slice(0, -1))));
    writer.join().join();
    const all = { ...inputs, target_tokens: BigInt64Array.from(tokens.slice(1), BigInt) };
    for (const [name, values] of Object.entries(all).sort(([a], [b]) => (a < b ? -1 : 1)))
      tensor(name, values);
    writer.join();
  }
  field(REQUEST.lossFn).string(pass.lossFn);
  // Servers read one of the two forms, depending on their age.
  const config = Object.entries(pass.lossConfig ?? {});
  for (const [key, value] of config) {
    entry(REQUEST.lossConfig, key).tag(ENTRY.value, WireType.Bit64).double(value).join();
  }
  if (pass.forwardOnly) writer.tag(REQUEST.forwardOnly, WireType.Varint).bool(true);
  for (const [key, value] of config) {
    entry(REQUEST.lossConfigV2, key);
    field(ENTRY.value).fork().tag(ENTRY.number, WireType.Bit64).double(value).join().join();
  }
  return writer.finish();
}

/** A `ForwardBackwardOutput`, whose data may be spread over several records. */
export function decodePass(bytes: Uint8Array): PassOutput {
  const output = new Message(bytes);
  const records = output.all(OUTPUT.records).map((record) => record.map(OUTPUT.fields));
  const logprobs = records.flatMap((fields) => {
    const tensor = fields.get("logprobs");
    if (!tensor) return [];
    const offsets = Array.from(new BigInt64Array(aligned(tensor.bytes(BATCHED.offsets))), Number);
    const data = tensor.bytes(BATCHED.data);
    return offsets
      .slice(1)
      .map((end, i) => floatsOf(data.subarray(offsets[i], end), tensor.number(BATCHED.dtype)));
  });
  return {
    logprobs,
    fields: [...(records[0]?.keys() ?? [])],
    metrics: [...output.map(OUTPUT.metrics).keys()],
  };
}

/** A `SampleResponse`. */
export function decodeSample(bytes: Uint8Array): SampleOutput {
  const response = new Message(bytes);
  const [sequence = new Message()] = response.all(SAMPLES.sequences);
  return {
    tokens: new Int32Array(aligned(sequence.bytes(SAMPLES.tokens))),
    logprobs: floatsOf(sequence.bytes(SAMPLES.logprobs)),
    promptLogprobs: floatsOf(response.bytes(SAMPLES.promptLogprobs)),
  };
}

/** A protobuf message, read one level deep. A field that is absent has protobuf's default. */
export class Message {
  private readonly delimited = new Map<number, Uint8Array[]>();
  private readonly numbers = new Map<number, number>();

  constructor(bytes: Uint8Array = new Uint8Array()) {
    const reader = new BinaryReader(bytes);
    while (reader.pos < reader.len) {
      const [field, type] = reader.tag();
      if (type === WireType.Varint) this.numbers.set(field, Number(reader.int64()));
      else if (type === WireType.Bit64) this.numbers.set(field, reader.double());
      else if (type !== WireType.LengthDelimited) reader.skip(type);
      else if (this.delimited.has(field)) this.delimited.get(field)?.push(reader.bytes());
      else this.delimited.set(field, [reader.bytes()]);
    }
  }

  number(field: number): number {
    return this.numbers.get(field) ?? 0;
  }

  bytes(field: number): Uint8Array {
    return this.delimited.get(field)?.at(-1) ?? new Uint8Array();
  }

  text(field: number): string {
    return Buffer.from(this.bytes(field)).toString();
  }

  all(field: number): Message[] {
    return (this.delimited.get(field) ?? []).map((bytes) => new Message(bytes));
  }

  /** A map from text to messages. */
  map(field: number): Map<string, Message> {
    return new Map(
      this.all(field).map((entry) => [entry.text(ENTRY.key), new Message(entry.bytes(ENTRY.value))]),
    );
  }
}

/** Arrays go as they lie in memory, which is little-endian on every machine that we run on. */
function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

function aligned(bytes: Uint8Array): ArrayBuffer {
  return new Uint8Array(bytes).buffer;
}

function floatsOf(bytes: Uint8Array, dtype = DTYPE.float32): Float32Array {
  if (dtype === DTYPE.float32) return new Float32Array(aligned(bytes));
  if (dtype !== DTYPE.bfloat16) throw new Error(`its logprobs have the unknown type ${dtype}`);
  return new Float32Array(Uint32Array.from(new Uint16Array(aligned(bytes)), (half) => half << 16).buffer);
}
