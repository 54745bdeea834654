import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { execa } from "execa";
import { requireSpareDescriptors } from "../../processes/spare-descriptors.js";
import { PIPED } from "../limited-run.js";

/** Succeeds if the container has a program that can relay. */
export const CAN_RELAY = "command -v bash || command -v nc";

const WITH_BASH = `exec 3<>"/dev/tcp/localhost/$1" 4<&0 || exit
cat <&4 >&3 & up=$!
cat <&3 & down=$!
wait -n; kill $up $down`;
const RELAY = `command -v bash >/dev/null && exec bash -c "$2" bash "$1"; exec nc 127.0.0.1 "$1"`;

/** A port on the host's loopback that leads into a container. */
export interface Relay {
  readonly port: number;
  close(): void;
}

/**
 * Carries each connection through a `docker exec` of its own. Unlike a published port, that needs no network, and
 * reaches a server that listens only on the container's loopback.
 */
export async function startRelay(program: string, container: string, port: number): Promise<Relay> {
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    try {
      requireSpareDescriptors();
    } catch {
      return void socket.destroy();
    }
    const args = ["exec", "--interactive", container, "sh", "-c", RELAY, "sh", String(port), WITH_BASH];
    const child = execa(program, args, { ...PIPED, stderr: "ignore" });
    sockets.add(socket);
    socket.on("error", () => {});
    socket.on("close", () => {
      sockets.delete(socket);
      child.stdin.end();
      child.stdout.resume();
    });
    socket.pipe(child.stdin);
    child.stdout.pipe(socket);
    void child.then(() => socket.end());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    port: (server.address() as AddressInfo).port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
