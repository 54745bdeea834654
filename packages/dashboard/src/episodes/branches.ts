import { groupBy } from "../../../core/src/host.js";
import type { Branch } from "../../wire/episodes.js";

/** A sequence, as the tree reads it. */
export interface TreeSequence {
  readonly tokens: ArrayLike<number>;
  /** 1 where a token carries loss. */
  readonly loss: Uint8Array;
  /** The role, if it has an adapter of its own. Different weights share nothing. */
  readonly adapter?: string;
}

/**
 * The prefix tree of some sequences, with each stretch between forks as one branch, in depth-first order.
 * As in the engine's tree, a sequence's last loss token and what follows it are not computed, since they
 * predict nothing.
 */
export function branchesOf(sequences: readonly TreeSequence[]): Branch[] {
  const computedEnds = sequences.map(({ loss }) => Math.max(0, loss.lastIndexOf(1)));
  const branches: Branch[] = [];
  const waiting: Pick<Branch, "parent" | "start" | "sequences">[] = [];
  const fork = (parent: number, start: number, members: readonly number[]) => {
    const going = members.filter((i) => sequences[i].tokens.length > start);
    const ways = groupBy(going, (i) => `${sequences[i].tokens[start]} ${sequences[i].adapter ?? ""}`);
    for (const way of [...ways.values()].reverse()) waiting.push({ parent, start, sequences: way });
  };

  fork(-1, 0, [...sequences.keys()]);
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const { start } = next;
    const members = next.sequences.map((i) => sequences[i]);
    const [{ tokens }] = members;
    let end = start;
    let lossTokens = 0;
    for (; end < tokens.length && members.every((member) => member.tokens[end] === tokens[end]); end++) {
      if (members.some(({ loss }) => loss[end])) lossTokens++;
    }
    const computedEnd = next.sequences.reduce((most, i) => Math.max(most, computedEnds[i]), start);
    branches.push({ ...next, end, lossTokens, computedTokens: Math.min(end, computedEnd) - start });
    fork(branches.length - 1, end, next.sequences);
  }
  return branches;
}
