import { brotliDecompressSync, gunzipSync } from "node:zlib";
import CRC32 from "crc-32";
import { type parquetHeader, readPage } from "hyparquet/src/column.js";
import { decompressPage } from "hyparquet/src/datapage.js";
import { getMaxDefinitionLevel, getMaxRepetitionLevel } from "hyparquet/src/schema.js";
import { readVarInt } from "hyparquet/src/thrift.js";
import { compressors } from "hyparquet-compressors";

type Header = ReturnType<typeof parquetHeader>;

/** What decodes one column's pages. */
export type Decoder = Parameters<typeof readPage>[2];

/** Writers aim at a megabyte for each page. */
const MOST_PAGE_BYTES = 2 ** 30;
const MOST_PAGE_VALUES = 2 ** 25;
/** A run of packed values is counted in groups of 8, and writers pad the last run. */
const MOST_PADDING_VALUES = 2 ** 12;

const decompressors = {
  ...compressors,
  GZIP: (bytes: Uint8Array, length: number) => gunzipSync(bytes, { maxOutputLength: length + 1 }),
  BROTLI: (bytes: Uint8Array, length: number) => brotliDecompressSync(bytes, { maxOutputLength: length + 1 }),
};

/**
 * Decodes a page of a column that has `columnValues` in all. hyparquet believes every count in it, and one
 * damaged byte could have it fill the memory, so they are checked first.
 */
export function decodePage(
  stored: Uint8Array,
  header: Header,
  decoder: Decoder,
  dictionary: Parameters<typeof readPage>[3],
  columnValues: number,
): ReturnType<typeof readPage> {
  if (header.crc !== undefined && header.crc !== CRC32.buf(stored))
    throw new Error("a page fails its checksum");
  const isDictionary = header.type === "DICTIONARY_PAGE";
  const {
    dictionary_page_header: ofDictionary,
    data_page_header: first,
    data_page_header_v2: second,
  } = header;
  const own = isDictionary ? ofDictionary : header.type === "DATA_PAGE" ? first : second;
  if ([ofDictionary, first, second].some((other) => other && other !== own))
    throw new Error("a page is of two kinds");
  const bytes = countWithin(header.uncompressed_page_size, MOST_PAGE_BYTES);
  const values = countWithin(
    own?.num_values,
    Math.min(isDictionary ? 8 * bytes : columnValues, MOST_PAGE_VALUES),
  );
  const page = decompressed(stored, header, decoder);
  const view = new DataView(page.buffer, page.byteOffset, page.length);
  if (!isDictionary) checkDataPage(view, header, decoder, values);
  const plain = { ...header, compressed_page_size: page.length };
  return readPage({ view, offset: 0 }, plain, { ...decoder, codec: "UNCOMPRESSED" }, dictionary, 0);
}

function countWithin(count: number | undefined, most: number): number {
  if (Number.isInteger(count) && Number(count) >= 0 && Number(count) <= most) return Number(count);
  throw new Error("a page has a size that cannot be right");
}

/** In the second version of a page, the levels are never compressed. */
function decompressed(stored: Uint8Array, header: Header, { codec }: Decoder): Uint8Array {
  const { data_page_header_v2: second, uncompressed_page_size: bytes } = header;
  // As the dictionary of a column of nulls is. The LZ4 decoder refuses a block that holds nothing.
  if (bytes === 0) return new Uint8Array(0);
  if (!second) return decompressPage(stored, bytes, codec, decompressors);
  const levels = countWithin(
    second.repetition_levels_byte_length + second.definition_levels_byte_length,
    bytes,
  );
  if (second.is_compressed === false || levels === bytes) return stored;
  const values = decompressPage(stored.subarray(levels), bytes - levels, codec, decompressors);
  return Buffer.concat([stored.subarray(0, levels), values]);
}

/** Walks a page's levels, and its values if those are in runs too. */
function checkDataPage(view: DataView, header: Header, { schemaPath, type }: Decoder, values: number): void {
  const { data_page_header: first, data_page_header_v2: second } = header;
  countWithin(second?.num_nulls ?? 0, values);
  const levels = [
    [getMaxRepetitionLevel(schemaPath), second?.repetition_levels_byte_length],
    [getMaxDefinitionLevel(schemaPath), second?.definition_levels_byte_length],
  ] as const;
  let at = 0;
  for (const [highest, stated] of levels) {
    const start = highest > 0 && !second ? at + 4 : at;
    at = start + (stated ?? (highest > 0 ? view.getUint32(at, true) : 0));
    if (highest > 0) checkRuns(view, start, 32 - Math.clz32(highest), values);
  }
  if (!/^RLE|DICTIONARY$/.test((first ?? second)?.encoding ?? "") || at >= view.byteLength) return;
  if (type === "BOOLEAN") checkRuns(view, at + 4, 1, values);
  else checkRuns(view, at + 1, view.getUint8(at), values);
}

/** No run of repeated or packed values may be longer than the page. */
function checkRuns(view: DataView, offset: number, bits: number, values: number): void {
  const reader = { view, offset };
  for (let seen = 0; seen < values && reader.offset < view.byteLength; ) {
    const run = readVarInt(reader);
    const isPacked = (run & 1) === 1;
    const count = countWithin((run >>> 1) * (isPacked ? 8 : 1), values + MOST_PADDING_VALUES);
    reader.offset += isPacked ? (count * bits) / 8 : Math.ceil(bits / 8);
    seen += count;
  }
}
