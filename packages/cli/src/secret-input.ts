import { createInterface } from "node:readline";
import { addAbortSignal, type Readable } from "node:stream";
import { utf16Decoder } from "../../core/src/host.js";
import { InputError } from "../../core/src/index.js";

const MOST_BYTES = 64 * 1024;

/** Reads a secret: a line that is not echoed if `input` is a terminal, and otherwise all of `input`. */
export async function readSecret(
  input: Readable & { readonly isTTY?: boolean },
  prompt: () => void,
  signal: AbortSignal,
): Promise<string> {
  signal.throwIfAborted();
  try {
    return await (input.isTTY ? readHidden(input, prompt, signal) : readAll(addAbortSignal(signal, input)));
  } finally {
    signal.throwIfAborted();
  }
}

/** With no output, readline edits the line and shows nothing. */
function readHidden(input: Readable, prompt: () => void, signal: AbortSignal): Promise<string> {
  const lines = createInterface({ input, terminal: true, historySize: 0, signal });
  // Only now is the echo off.
  prompt();
  return new Promise((resolve) => {
    lines.once("close", () => resolve(""));
    lines.once("line", (line) => {
      resolve(line);
      lines.close();
    });
    // In raw mode the terminal sends no signal itself.
    lines.on("SIGINT", () => process.kill(process.pid, "SIGINT"));
  });
}

async function readAll(input: Readable): Promise<string> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of input) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > MOST_BYTES) throw new InputError("Standard input is too long to be a token or a key.");
  }
  return new TextDecoder(utf16Decoder(bytes)?.encoding).decode(bytes);
}
