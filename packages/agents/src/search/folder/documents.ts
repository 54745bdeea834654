import { isUtf8 } from "node:buffer";
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { basename, isAbsolute, join, relative, sep } from "node:path";
import { TextDecoder } from "node:util";
import { InputError, messageOf } from "../../../../core/src/index.js";

/** A text file. Its name is its path inside the folder, with forward slashes. */
export interface Document {
  readonly name: string;
  readonly text: string;
}

/** How much may be read. */
export interface DocumentLimits {
  readonly maxFileBytes: number;
  readonly maxTotalBytes: number;
}

const NOTED_FILES = 5;

/** Reads the text files under a folder, in the order of their names. `note` says what was left out. */
export async function readDocuments(
  path: string,
  limits: DocumentLimits,
): Promise<{ documents: Document[]; note?: string }> {
  const root = await realpath(path).catch((error) => {
    const reason = error.code === "ENOENT" ? "there is no such file or folder" : messageOf(error);
    throw new InputError(`Cannot read --search-path ${path}: ${reason}.`);
  });
  const documents: Document[] = [];
  const skipped: string[] = [];
  let totalBytes = 0;
  const tooMuch = () => totalBytes > limits.maxTotalBytes;

  const visit = async (file: string): Promise<void> => {
    if (tooMuch()) return;
    const name = (relative(root, file) || basename(file)).replaceAll(sep, "/").normalize();
    try {
      const target = await realpath(file);
      const fromRoot = relative(root, target);
      if (fromRoot.split(sep)[0] === ".." || isAbsolute(fromRoot))
        throw new Error("a link out of the folder");
      // What a link inside the folder leads to is read under its own name.
      if (target !== file) return;
      const stats = await stat(file);
      if (stats.isDirectory()) {
        const visible = (await readdir(file)).filter((child) => !child.startsWith("."));
        for (const child of visible.sort()) await visit(join(file, child));
        return;
      }
      if (!stats.isFile()) throw new Error("not a plain file");
      if (stats.size > limits.maxFileBytes) throw new Error("larger than search.maxFileBytes");
      const text = textOf(await readFile(file));
      totalBytes += stats.size;
      if (text.trim() !== "") documents.push({ name, text });
    } catch (error) {
      skipped.push(`${name} (${(error as NodeJS.ErrnoException).code ?? messageOf(error)})`);
    }
  };
  await visit(root);

  const more = skipped.length > NOTED_FILES ? `, and ${skipped.length - NOTED_FILES} more` : "";
  const note =
    skipped.length > 0
      ? `The search leaves out ${skipped.slice(0, NOTED_FILES).join(", ")}${more}.`
      : undefined;
  if (tooMuch()) {
    throw new InputError(
      `--search-path ${path} holds over ${limits.maxTotalBytes} bytes of text, and its index is kept in ` +
        "memory. Name a smaller folder, or raise --option search.maxTotalBytes.",
    );
  }
  if (documents.length === 0)
    throw new InputError(`--search-path ${path} has no text files. ${note ?? ""}`.trim());
  return { documents, note };
}

function textOf(bytes: Buffer): string {
  const mark = bytes.toString("hex", 0, 2);
  const encoding =
    mark === "fffe" ? "utf-16le" : mark === "feff" ? "utf-16be" : isUtf8(bytes) ? "utf-8" : "windows-1252";
  // Streaming, because some releases of Node.js otherwise take Windows-1252 for Latin-1.
  const text = new TextDecoder(encoding).decode(bytes, { stream: true });
  if (text.includes("\0") || text.startsWith("%PDF-")) throw new Error("not text");
  return text.replace(/\r\n?/g, "\n").normalize();
}
