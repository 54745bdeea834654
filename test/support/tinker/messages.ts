import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Message } from "../../../packages/backends/src/tinker/wire.js";

/** A `ForwardBackwardRequest`, as a server sees it. */
export function readPass(bytes: Uint8Array) {
  const request = new Message(bytes);
  const copy = (part: Uint8Array) => new Uint8Array(part).buffer;
  const data = request.all(3).map((datum) => {
    const input = datum.all(1).flatMap((chunk) => [...new Int32Array(copy(chunk.all(1)[0].bytes(1)))]);
    const dense = (name: string) => copy(datum.map(2).get(name)?.bytes(1) ?? new Uint8Array());
    const [weights, advantages, logprobs] = ["weights", "advantages", "logprobs"].map(
      (name) => new Float32Array(dense(name)),
    );
    const targets = Array.from(new BigInt64Array(dense("target_tokens")), Number);
    return { input, targets, weights, advantages, logprobs };
  });
  return {
    model_id: request.text(1),
    seq_id: request.number(2),
    data,
    lossFn: request.text(4),
    lossConfig: Object.fromEntries(request.all(5).map((entry) => [entry.text(1), entry.number(2)])),
    forwardOnly: request.number(6) === 1,
  };
}

/** A `ForwardBackwardOutput`, with some fields for each datum. */
export function writePass(
  fields: Record<string, Float32Array[]>,
  metrics: Record<string, number>,
): Uint8Array {
  const entries = Object.entries(fields).map(([name, rows]) => {
    let end = 0;
    const offsets = BigInt64Array.from([0, ...rows.map(({ byteLength }) => (end += byteLength))], BigInt);
    const data = Float32Array.from(rows.flatMap((row) => [...row]));
    const dtype = new BinaryWriter().tag(3, WireType.Varint).int32(1).finish();
    return field(2, field(1, Buffer.from(name)), field(2, field(1, data), field(2, offsets), dtype));
  });
  const numbers = Object.entries(metrics).map(([name, value]) =>
    field(3, field(1, Buffer.from(name)), new BinaryWriter().tag(2, WireType.Bit64).double(value).finish()),
  );
  return Buffer.concat([field(2, ...entries), ...numbers]);
}

/** A `SampleResponse` of one sequence. */
export function writeSample(tokens: number[], logprobs: number[], promptLogprobs: number[]): Uint8Array {
  const sequence = field(1, field(2, Int32Array.from(tokens)), field(3, Float32Array.from(logprobs)));
  return Buffer.concat([sequence, field(2, Float32Array.from(promptLogprobs))]);
}

function field(number: number, ...parts: ArrayBufferView[]): Uint8Array {
  const bytes = parts.map(
    ({ buffer, byteOffset, byteLength }) => new Uint8Array(buffer, byteOffset, byteLength),
  );
  return new BinaryWriter().tag(number, WireType.LengthDelimited).bytes(Buffer.concat(bytes)).finish();
}
