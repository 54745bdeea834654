import type { FileHandle } from "node:fs/promises";
import type { ColumnMetaData, RowGroup, SchemaTree } from "hyparquet";
import { assembleColumn } from "hyparquet/src/assemble.js";
import { parquetHeader, type readPage } from "hyparquet/src/column.js";
import { convert, DEFAULT_PARSERS } from "hyparquet/src/convert.js";
import { getMaxDefinitionLevel, getTreePath, isFlatColumn } from "hyparquet/src/schema.js";
import { type Decoder, decodePage } from "./parquet-page.js";

interface OpenFile {
  readonly handle: FileHandle;
  readonly bytes: number;
}

const HEADER_BYTES = 2 ** 14;
const parsers = {
  ...DEFAULT_PARSERS,
  dateFromDays: (days: number) => new Date(days * 86_400_000).toJSON()?.split("T")[0],
};

/**
 * Reads one column of a row group, a few rows at a time. hyparquet's own readers decode the whole group,
 * which by pyarrow's default is a million rows. This uses its lower-level modules, so its version is pinned.
 */
export class ParquetColumn {
  private readonly leaves: Leaf[];
  private readonly isFlat: boolean;

  constructor(
    file: OpenFile,
    root: SchemaTree,
    private readonly column: SchemaTree,
    group: RowGroup,
  ) {
    this.isFlat = isFlatColumn([root, column]);
    this.leaves = group.columns.flatMap(({ meta_data: chunk, file_path: elsewhere }) => {
      if (!chunk || elsewhere) throw new Error("a column is not in this file");
      const path = chunk.path_in_schema;
      return path[0] === column.element.name ? new Leaf(file, chunk, getTreePath(root, path)) : [];
    });
  }

  /** The values of the next rows. */
  async take(rows: number): Promise<ArrayLike<unknown>> {
    if (this.isFlat) return (await this.leaves[0].take(rows)).data[0];
    const taken: Parameters<typeof assembleColumn>[1] = new Map();
    for (const leaf of this.leaves) taken.set(leaf.name, await leaf.take(rows));
    return assembleColumn(this.column, taken, parsers, 0, rows);
  }
}

/** A cursor on the pages of one physical column. In a nested one, a row has many entries and may span pages. */
class Leaf {
  readonly name: string;
  private readonly decoder: Decoder;
  private readonly definedLevel: number;
  private readonly end: number;
  private readonly values: number;
  private offset: number;
  private dictionary?: Parameters<typeof readPage>[3];
  private page: ReturnType<typeof readPage> = { skipped: 0 };
  private entries = 0;
  private entry = 0;
  private value = 0;

  constructor(
    private readonly file: OpenFile,
    chunk: ColumnMetaData,
    schemaPath: SchemaTree[],
  ) {
    const { element } = schemaPath[schemaPath.length - 1];
    const pathInSchema = chunk.path_in_schema;
    this.name = pathInSchema.join(".");
    this.decoder = { ...chunk, pathInSchema, element, schemaPath, parsers, utf8: false };
    this.definedLevel = getMaxDefinitionLevel(schemaPath);
    this.offset = Number(chunk.dictionary_page_offset || chunk.data_page_offset);
    this.values = Number(chunk.num_values);
    this.end = this.offset + Number(chunk.total_compressed_size);
  }

  async take(rows: number) {
    const values: unknown[] = [];
    const [definitions, repetitions]: number[][] = [[], []];
    let begun = 0;
    for (; this.entry < this.entries || (await this.nextPage()); this.entry++) {
      // A flat page has no levels, and holds its own nulls.
      const repetition = this.page.repetitionLevels?.[this.entry] ?? 0;
      const definition = this.page.definitionLevels?.[this.entry] ?? this.definedLevel;
      if (repetition === 0 && begun === rows) break;
      if (repetition === 0) begun++;
      repetitions.push(repetition);
      definitions.push(definition);
      if (definition === this.definedLevel) values.push(this.page.data?.[this.value++]);
    }
    if (begun < rows) throw new Error("a column lacks rows");
    const [definitionLevels, repetitionLevels] = [new Uint8Array(definitions), new Uint8Array(repetitions)];
    return { skipped: 0, data: [values], definitionLevels, repetitionLevels };
  }

  /** Moves to the next page that has entries, if there is one. */
  private async nextPage(): Promise<boolean> {
    while (this.offset < this.end - 1) {
      const header = await this.readHeader();
      const body = await this.read(header.compressed_page_size);
      this.offset += body.view.byteLength;
      this.page = decodePage(
        new Uint8Array(body.view.buffer),
        header,
        this.decoder,
        this.dictionary,
        this.values,
      );
      const { data = [], definitionLevels } = this.page;
      if (header.type === "DICTIONARY_PAGE") {
        this.dictionary = convert(data, this.decoder);
        continue;
      }
      [this.entries, this.entry, this.value] = [definitionLevels?.length || data.length, 0, 0];
      if (this.entries > 0) return true;
    }
    return false;
  }

  /** A header does not say how long it is, and its statistics may quote long values. */
  private async readHeader(): Promise<ReturnType<typeof parquetHeader>> {
    for (let size = HEADER_BYTES; ; size *= 8) {
      const reader = await this.read(size);
      const isAll = reader.view.byteLength < size;
      try {
        const header = parquetHeader(reader);
        if (reader.offset >= size) continue;
        this.offset += reader.offset;
        return header;
      } catch (error) {
        if (isAll) throw error;
      }
    }
  }

  private async read(most: number): Promise<{ view: DataView; offset: number }> {
    const length = Math.min(most, this.end - this.offset);
    if (!(this.offset >= 0 && length >= 0 && this.offset + length <= this.file.bytes))
      throw new Error("a column runs past the file's end");
    const bytes = new Uint8Array(length);
    const { bytesRead } = await this.file.handle.read(bytes, 0, bytes.length, this.offset);
    if (bytesRead < bytes.length) throw new Error("it became shorter while it was being read");
    return { view: new DataView(bytes.buffer), offset: 0 };
  }
}
