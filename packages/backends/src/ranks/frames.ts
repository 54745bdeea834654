import type { Socket } from "node:net";

const HEADER_BYTES = 8;

/** In the place of a rank: the job is over, and its ranks are idle. */
export const END_OF_JOB = -1;

/** Writes a message that is for a rank, or from one. An empty one says that the rank has gone silent. */
export function writeFrame(socket: Socket, rank: number, message: Buffer = Buffer.alloc(0)): void {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  header.writeInt32LE(rank, 0);
  header.writeUInt32LE(message.length, 4);
  socket.cork();
  socket.write(header);
  socket.write(message);
  socket.uncork();
}

/** Calls `onFrame` with each message that the other end writes. */
export function readFrames(socket: Socket, onFrame: (rank: number, message: Buffer) => void): void {
  let chunks: Buffer[] = [];
  let [held, needed] = [0, HEADER_BYTES];
  socket.on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    held += chunk.length;
    if (held < needed) return;
    let bytes = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (;;) {
      needed = HEADER_BYTES + (bytes.length < HEADER_BYTES ? 0 : bytes.readUInt32LE(4));
      if (bytes.length < needed) break;
      onFrame(bytes.readInt32LE(0), bytes.subarray(HEADER_BYTES, needed));
      bytes = bytes.subarray(needed);
    }
    [chunks, held] = [bytes.length > 0 ? [bytes] : [], bytes.length];
  });
}
