import { loadMpi, type MpiAddon, silenceSeconds } from "./mpi.js";
import type { Link, LinkListener } from "./protocol.js";
import { Rank } from "./rank.js";

/** No request is one byte long. */
const GOODBYE = Buffer.of(0);
/** Time for a command to say why it failed, and to mark its run. */
const ABORT_DELAY_MS = 10_000;

/**
 * Makes this process one of the ranks that a launcher has started. The first gets a link to them all. Any other
 * gets nothing, and answers the first until that ends it.
 */
export function joinJob(): Link | undefined {
  const mpi = loadMpi();
  const seconds = silenceSeconds();
  const { rank, size, world } = mpi.join(seconds, (from, message) => receive(from, message));
  const own = new Rank(world);
  const link = rank === 0 ? new FirstRank(mpi, own, size) : undefined;

  function receive(from: number, message: Buffer): void {
    const isSilent = message.length === 0;
    const silence = `has given no sign of life for ${seconds} seconds`;
    if (link) {
      if (isSilent) link.listener?.onLost(silence, from);
      else link.listener?.onMessage(from, message);
    } else if (isSilent) {
      console.error(`error: Rank 0 ${silence}, so rank ${rank} ends the job. --resume goes on with a run.`);
      mpi.abort();
    } else if (message.equals(GOODBYE)) {
      mpi.leave();
      process.exit(0);
    } else {
      void own.answer(message).then((reply) => mpi.send(0, reply));
    }
  }
  return link;
}

class FirstRank implements Link {
  listener?: LinkListener;
  private isBusy = false;
  private isBroken = false;
  private hasLeft = false;

  constructor(
    private readonly mpi: MpiAddon,
    private readonly own: Rank,
    readonly size: number,
  ) {
    mpi.keepAlive(false);
    // A rank that is in an exchange cannot leave, and this process could not exit while its own is.
    process.on("exit", () => (this.isBusy || this.isBroken ? mpi.abort() : this.leave()));
  }

  send(rank: number, message: Buffer): void {
    if (rank > 0) this.mpi.send(rank, message);
    else void this.own.answer(message).then((reply) => this.listener?.onMessage(0, reply));
  }

  keepAlive(keep: boolean): void {
    this.isBusy = keep;
    this.mpi.keepAlive(keep);
  }

  /** A launcher's ranks serve every model of this process, and end with it. */
  async close(): Promise<void> {}

  abort(): void {
    this.isBroken = true;
    setTimeout(() => this.mpi.abort(), ABORT_DELAY_MS).unref();
  }

  private leave(): void {
    if (this.hasLeft) return;
    this.hasLeft = true;
    for (let rank = 1; rank < this.size; rank++) this.mpi.send(rank, GOODBYE);
    this.mpi.leave();
  }
}
