import { InputError } from "../../errors.js";
import { CONFIG_FILE } from "../layout.js";
import type { StoredQuantization } from "./quantization-config.js";
import { elementCount, isFloatFormat, type SafetensorsFile } from "./safetensors.js";

/** A tensor of a model's files, decoded if it is quantized. */
export interface StoredTensor {
  /** The file that holds it, for messages. */
  readonly path: string;
  readonly shape: readonly number[];
  /** True if its matrices are `[outputs, inputs]`, whichever way round the unquantized tensor has them. */
  readonly neverTransposed?: boolean;
  /** `count` numbers from `first` on. In a quantized tensor, they are whole rows. */
  read(first: number, count: number): Promise<Float32Array>;
}

/** A tensor as it is in its file. */
interface Raw {
  readonly name: string;
  readonly file: SafetensorsFile;
  readonly dtype: string;
  readonly shape: readonly number[];
}

const MXFP4_GROUP = 32;
const E2M1 = Float32Array.of(0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6);
const E8M0 = Float32Array.from({ length: 256 }, (_, code) => (code === 255 ? Number.NaN : 2 ** (code - 127)));
/** It has no infinities, and one NaN of each sign. */
const E4M3 = Float32Array.from({ length: 256 }, (_, code) => {
  const [exponent, fraction] = [(code >> 3) & 15, code & 7];
  if ((code & 127) === 127) return Number.NaN;
  const size = exponent === 0 ? fraction * 2 ** -9 : (8 + fraction) * 2 ** (exponent - 10);
  return code & 128 ? -size : size;
});

/** The tensors in a model's shards, by the names that they have when they are not quantized. */
export class StoredTensors {
  private readonly raw = new Map<string, Raw>();

  constructor(
    files: readonly SafetensorsFile[],
    private readonly quantization?: StoredQuantization,
  ) {
    // Of two tensors with one name, that of the first file wins.
    for (const file of files.toReversed()) {
      for (const [name, info] of file.tensors) this.raw.set(name, { name, file, ...info });
    }
  }

  /** Undefined if there is none. Throws an `InputError` if there is one that cannot be decoded. */
  find(name: string): StoredTensor | undefined {
    const { quantization } = this;
    const [plain, blocks, packed] = ["", "_blocks", "_packed"].map((suffix) => this.raw.get(name + suffix));
    if (plain && isFloatFormat(plain.dtype)) {
      const read = (first: number, count: number) => plain.file.read(name, first, count);
      return { path: plain.file.path, shape: plain.shape, read };
    }
    if (quantization?.format === "fp8" && plain?.dtype === "F8_E4M3" && plain.shape.length > 1) {
      return fp8(plain, this.scalesOf(plain, `${name}_scale_inv`), quantization.block);
    }
    if (quantization?.format === "mxfp4" && blocks?.dtype === "U8" && blocks.shape.length > 2) {
      return mxfp4(blocks, this.scalesOf(blocks, `${name}_scales`));
    }
    if (quantization?.format === "int4" && packed?.dtype === "I32" && packed.shape.length > 1) {
      return int4(packed, this.scalesOf(packed, `${name}_scale`), quantization.groupSizes);
    }
    const other = plain ?? blocks ?? packed;
    if (!other) return undefined;
    throw new InputError(
      `${other.file.path} stores "${other.name}" as ${JSON.stringify(other.dtype)}. Use a model with F32, ` +
        `F16 or BF16 weights, or one whose ${CONFIG_FILE} has the quantization_config that they were made with.`,
    );
  }

  private scalesOf(codes: Raw, name: string): Raw {
    const scales = this.raw.get(name);
    if (scales) return scales;
    throw new InputError(
      `${codes.file.path} has the quantized tensor "${codes.name}", but no file has its scales, "${name}". ` +
        "Download the model again.",
    );
  }
}

function checkScales(codes: Raw, scales: Raw, typeFits: boolean, expected: readonly number[]): void {
  if (typeFits && scales.shape.join() === expected.join()) return;
  throw new InputError(
    `${scales.file.path} has "${scales.name}" as ${JSON.stringify(scales.dtype)} in the shape ` +
      `[${scales.shape.join(", ")}], which does not fit "${codes.name}" and the quantization_config of ` +
      `${CONFIG_FILE}. Check that they belong to the same model.`,
  );
}

/** One byte for each number, and a factor for each block. Blocks at a matrix's edges are cut short. */
function fp8(codes: Raw, scales: Raw, [height, width]: readonly number[]): StoredTensor {
  const [rows, columns] = codes.shape.slice(-2);
  const [down, across] = [Math.ceil(rows / height), Math.ceil(columns / width)];
  checkScales(codes, scales, isFloatFormat(scales.dtype), [...codes.shape.slice(0, -2), down, across]);
  const bandOf = (row: number) => Math.floor(row / rows) * down + Math.floor((row % rows) / height);
  const read = async (first: number, count: number) => {
    const [firstRow, endRow] = [first / columns, (first + count) / columns];
    const [firstBand, endBand] = [bandOf(firstRow), bandOf(endRow - 1) + 1];
    const bytes = await codes.file.readBytes(codes.name, first, count);
    const factors = await scales.file.read(scales.name, firstBand * across, (endBand - firstBand) * across);
    const values = new Float32Array(count);
    for (let row = firstRow, at = 0; row < endRow; row++) {
      const band = (bandOf(row) - firstBand) * across;
      for (let block = 0; block < across; block++) {
        const factor = factors[band + block];
        const end = at + Math.min(width, columns - block * width);
        for (; at < end; at++) values[at] = E4M3[bytes[at]] * factor;
      }
    }
    return values;
  };
  return { path: codes.file.path, shape: codes.shape, read };
}

/** Two numbers in a byte, the low half first, and a power of two for each 32 of a row. */
function mxfp4(codes: Raw, scales: Raw): StoredTensor {
  const groups = codes.shape.slice(0, -1);
  checkScales(codes, scales, scales.dtype === "U8" && codes.shape.at(-1) === MXFP4_GROUP / 2, groups);
  const read = async (first: number, count: number) => {
    const bytes = await codes.file.readBytes(codes.name, first / 2, count / 2);
    const powers = await scales.file.readBytes(scales.name, first / MXFP4_GROUP, count / MXFP4_GROUP);
    const values = new Float32Array(count);
    for (let group = 0, at = 0; group < powers.length; group++) {
      const factor = E8M0[powers[group]];
      for (const end = at + MXFP4_GROUP / 2; at < end; at++) {
        values[2 * at] = E2M1[bytes[at] & 15] * factor;
        values[2 * at + 1] = E2M1[bytes[at] >> 4] * factor;
      }
    }
    return values;
  };
  const shape = [...groups.slice(0, -1), elementCount(groups.slice(-1)) * MXFP4_GROUP];
  return { path: codes.file.path, shape, neverTransposed: true, read };
}

/** Eight numbers in a little-endian word, lowest first and each plus 8, and a factor for each group of a row. */
function int4(codes: Raw, scales: Raw, groupSizes: readonly number[]): StoredTensor {
  const rows = codes.shape.slice(0, -1);
  const columns = 8 * elementCount(codes.shape.slice(-1));
  const sizes = groupSizes.map((size) => Math.min(size, columns));
  const width = sizes.find((size) => Math.ceil(columns / size) === scales.shape.at(-1)) ?? sizes[0];
  const across = Math.ceil(columns / width);
  checkScales(codes, scales, isFloatFormat(scales.dtype), [...rows, across]);
  const read = async (first: number, count: number) => {
    const bytes = await codes.file.readBytes(codes.name, first / 2, count / 2);
    const factors = await scales.file.read(
      scales.name,
      (first / columns) * across,
      (count / columns) * across,
    );
    const values = new Float32Array(count);
    for (let group = 0, at = 0; group < factors.length; group++) {
      const factor = factors[group];
      const end = at + Math.min(width, columns - (group % across) * width);
      for (; at < end; at++) values[at] = (((bytes[at >>> 1] >> (4 * (at & 1))) & 15) - 8) * factor;
    }
    return values;
  };
  return { path: codes.file.path, shape: [...rows, columns], neverTransposed: true, read };
}
