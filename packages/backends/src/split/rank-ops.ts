import { type GraphOp, InputError } from "../../../core/src/index.js";
import { isSame, lengthOf, placeOf, type Ranges, take } from "./ranges.js";
import type { OpSplit } from "./rules.js";

/** Where a rank has one of the whole graph's values. */
interface Held {
  readonly op: number;
  /** Without them, it has every column. */
  readonly columns?: Ranges;
  readonly isPartial?: boolean;
}

/** One rank's ops, with the exchanges that join them to the other ranks'. */
export class RankOps {
  readonly ops: GraphOp[] = [];
  private readonly held: Held[] = [];
  /** By kind and input, so that a value with many readers is exchanged once. */
  private readonly exchanges = new Map<string, number>();

  constructor(
    all: readonly GraphOp[],
    splits: readonly OpSplit[],
    private readonly rank: number,
  ) {
    for (const [id, op] of all.entries()) this.held.push(this.draw(op, splits[id]));
  }

  /** The op that gives all of a value, with the same bits on every rank. */
  whole(id: number): number {
    const { op, isPartial } = this.held[id];
    return isPartial ? this.exchange("sumRanks", op) : op;
  }

  private draw(op: GraphOp, split: OpSplit): Held {
    // Experts' partial results are combined first, which leaves one slot's worth to send.
    if (op.kind === "combine" && this.held[op.inputs[0]].isPartial) {
      const inputs = [this.held[op.inputs[0]].op, this.exchange("toRanks", this.whole(op.inputs[1]))];
      return { op: this.add({ ...op, inputs }), isPartial: true };
    }
    const { rank } = this;
    const { isPartial } = split;
    const columns = split.pieces?.[rank];
    const inputs = op.inputs.map((input, i) => {
      const wanted = split.inputs?.[i]?.[rank];
      return wanted ? this.piece(input, wanted) : this.whole(input);
    });
    if (op.kind === "slice" && columns) return { op: inputs[0], columns };
    const own = {
      kind: op.kind,
      width: columns ? lengthOf(columns) : op.width,
      inputs,
      weights: isPartial && rank > 0 ? op.weights.slice(0, 1) : op.weights,
      attributes: { ...op.attributes, ...split.attributes?.(rank) },
    };
    return { op: this.add(own), columns, isPartial };
  }

  /** The op that gives some columns of a value, for a use that is this rank's own. */
  private piece(id: number, wanted: Ranges): number {
    const held = this.held[id];
    const op = held.columns ? held.op : this.exchange("toRanks", this.whole(id));
    const columns = held.columns ?? [[0, this.ops[op].width]];
    if (isSame(columns, wanted)) return op;
    const [start, width] = [placeOf(columns, wanted[0][0]), lengthOf(wanted)];
    if (!isSame(take(columns, start, width), wanted)) {
      throw new InputError(
        `--tp-size cannot split what reads op ${id} of the graph. Use --world-size alone.`,
      );
    }
    const attributes = { start: [start], width: [width] };
    return this.add({ kind: "slice", width, inputs: [op], weights: [], attributes });
  }

  private exchange(kind: "sumRanks" | "toRanks", input: number): number {
    const key = `${kind} ${input}`;
    const { width } = this.ops[input];
    const op =
      this.exchanges.get(key) ?? this.add({ kind, width, inputs: [input], weights: [], attributes: {} });
    this.exchanges.set(key, op);
    return op;
  }

  private add(op: GraphOp): number {
    return this.ops.push(op) - 1;
  }
}
