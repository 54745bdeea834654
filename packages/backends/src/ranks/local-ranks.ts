import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { mkdtemp } from "node:fs/promises";
import { createServer, Socket } from "node:net";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { packageRoot } from "../engine/addon.js";
import { END_OF_JOB, readFrames, writeFrame } from "./frames.js";
import { loadMpi, silenceSeconds } from "./mpi.js";
import type { Link, LinkListener } from "./protocol.js";

const MOST_KEPT_CHARACTERS = 4000;
const EXIT_TIMEOUT_MS = 10_000;
/** A socket's whole path is cut at about 104 bytes. */
const LONGEST_SOCKET_FOLDER = 70;
/** It makes `mpirun` end its ranks, as SIGTERM would if that were not blocked. */
const ABORT_SIGNAL = "SIGINT";

/** Open MPI 4 and 5 read these, unless the user has set them. They keep the job on this machine. */
const SETTINGS = {
  OMPI_ALLOW_RUN_AS_ROOT: "1",
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1",
  OMPI_MCA_plm: "isolated",
  OMPI_MCA_ras: "^slurm,tm,lsf,gridengine",
  OMPI_MCA_oob_tcp_if_include: "127.0.0.0/8",
  OMPI_MCA_pml: "ob1",
  OMPI_MCA_btl: "^tcp,openib,ofi,uct,usnic",
  // Our own waits give way. If MPI's polling did too, a busy core would hold each message up.
  OMPI_MCA_mpi_yield_when_idle: "0",
};

/**
 * Ranks on this machine, under an `mpirun` of their own. This process is not one of them, so it outlives their
 * failure, and its terminal's Ctrl-C does not reach them.
 */
export class LocalRanks implements Link {
  listener?: LinkListener;
  private isOver = false;

  static async start(size: number): Promise<LocalRanks> {
    const { launcher } = loadMpi().describeMpi();
    const seconds = silenceSeconds();
    // Only this user can open the folder, and so the socket.
    const parent = Buffer.byteLength(tmpdir()) > LONGEST_SOCKET_FOLDER ? "/tmp" : tmpdir();
    const folder = await mkdtemp(join(parent, "espalier-ranks-"));
    const path = join(folder, "socket");
    const server = createServer();
    let starting: ChildProcess | undefined;
    const tidyUp = () => {
      starting?.kill(ABORT_SIGNAL);
      server.close();
      rmSync(folder, { recursive: true, force: true });
    };
    process.on("exit", tidyUp);
    try {
      await once(server.listen(path), "listening");
      const mpirun = spawnRanks(existsSync(launcher) ? launcher : "mpirun", size, path);
      starting = mpirun;
      const ended = endOf(mpirun);
      const first = await Promise.race([
        once(server, "connection").then(([socket]): Socket => socket),
        ended,
        sleep(1000 * seconds, `They had ${seconds} seconds, which ESPALIER_RANK_TIMEOUT_S sets.`, {
          ref: false,
        }),
      ]);
      if (typeof first === "string") throw new Error(`The ranks did not start. ${first}`);
      starting = undefined;
      return new LocalRanks(size, first, mpirun, ended, seconds);
    } finally {
      process.off("exit", tidyUp);
      tidyUp();
    }
  }

  private constructor(
    readonly size: number,
    private readonly socket: Socket,
    private readonly mpirun: ChildProcess,
    private readonly ended: Promise<string>,
    seconds: number,
  ) {
    const silence = `has given no sign of life for ${seconds} seconds`;
    readFrames(socket, (rank, message) =>
      message.length > 0 ? this.listener?.onMessage(rank, message) : this.listener?.onLost(silence, rank),
    );
    // It breaks only if the first rank has died, and `mpirun` then says how.
    socket.on("error", () => undefined);
    void ended.then((reason) => this.isOver || this.listener?.onLost(reason));
    this.keepAlive(false);
  }

  send(rank: number, message: Buffer): void {
    writeFrame(this.socket, rank, message);
  }

  keepAlive(keep: boolean): void {
    const { stderr } = this.mpirun;
    for (const handle of [this.socket, this.mpirun, ...(stderr instanceof Socket ? [stderr] : [])]) {
      handle[keep ? "ref" : "unref"]();
    }
  }

  async close(): Promise<void> {
    if (!this.isOver) writeFrame(this.socket, END_OF_JOB);
    this.isOver = true;
    this.keepAlive(true);
    const timer = setTimeout(() => this.abort(), EXIT_TIMEOUT_MS);
    await this.ended;
    clearTimeout(timer);
    this.socket.destroy();
  }

  abort(): void {
    this.isOver = true;
    this.mpirun.kill(ABORT_SIGNAL);
  }
}

function spawnRanks(launcher: string, size: number, socket: string): ChildProcess {
  const main = join(packageRoot(), "dist", "backends", "src", "ranks", "rank-main.js");
  // A SIGTERM to the whole job would have mpirun kill the ranks before they had saved. Only GNU's env can help.
  const shield = ["env", "--block-signal=TERM"];
  const isShielded = spawnSync(shield[0], [shield[1], "true"]).status === 0;
  const [program, ...args] = [
    ...(isShielded ? shield : []),
    ...[launcher, "-n", String(size), "-host", `localhost:${size}`, "--bind-to", "none"],
    ...[process.execPath, main, socket],
  ];
  // NCCL logs to stdout, which is for a command's result.
  return spawn(program, args, {
    env: { ...SETTINGS, ...process.env },
    stdio: ["ignore", 2, "pipe"],
    detached: true,
  });
}

/** Resolves, once `mpirun` has ended, with a sentence that says why. */
function endOf(mpirun: ChildProcess): Promise<string> {
  let said = "";
  mpirun.stderr?.setEncoding("utf8").on("data", (text: string) => {
    said = (said + text).slice(-MOST_KEPT_CHARACTERS);
  });
  return new Promise((resolve) => {
    mpirun.on("error", (error) => resolve(`mpirun could not be run (${error.message}). Install Open MPI.`));
    mpirun.on("close", (status, signal) => resolve(explainEnd(said, signal ?? `status ${status}`)));
  });
}

function explainEnd(said: string, end: string): string {
  const [, rank, number] = /process rank (\d+)[\s\S]*?exited on\s+signal\s+(\d+)/.exec(said) ?? [];
  const signal = Object.entries(constants.signals).find(([, value]) => value === Number(number))?.[0];
  if (signal) {
    return `Rank ${rank} was ended by ${signal}${signal === "SIGKILL" ? ", perhaps for lack of memory" : ""}.`;
  }
  const words = said
    .replaceAll(/-{10,}/g, "")
    .replaceAll(/\s+/g, " ")
    .trim();
  return `mpirun ended with ${end}${words ? `: ${words}` : "."}`;
}
