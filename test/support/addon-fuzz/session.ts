import type { Addon, NativeModel } from "../../../packages/backends/src/engine/addon.js";
import { randomKey, randomStream } from "../../../packages/core/src/random.js";
import { type Call, Calls } from "./calls.js";
import { Dice } from "./dice.js";
import { randomGraph } from "./graphs.js";

const CALLS_PER_MODEL = 25;

/** Makes random models, and random calls on them, some of each with one part damaged. */
export class AddonFuzzer {
  /** By method: how many calls succeeded, and how many were refused. */
  readonly succeeded: Record<string, number> = {};
  readonly refused: Record<string, number> = {};
  /** The kinds of op in the graphs that ran backward. */
  readonly trainedOps = new Set<string>();

  constructor(private readonly addon: Addon) {}

  /** One model's life. It throws if an error is not one of the engine's own sentences. */
  async run(seed: number): Promise<void> {
    const dice = new Dice(randomStream(randomKey(seed)));
    const graph = randomGraph(dice);
    const trainable = dice.chance(0.55);
    // A rank that is never connected to the others.
    const placement = { rank: 1, worldSize: 2, tpSize: dice.int(1, 2), shardWeights: dice.chance(0.5) };
    const dtype = dice.pick(["float32", "bfloat16"]);
    const args = [
      graph,
      dtype,
      trainable,
      dice.int(1, 2),
      dice.chance(0.1),
      dice.chance(0.05) ? placement : undefined,
    ];
    const make = (given: unknown[]): NativeModel => Reflect.construct(this.addon.Model, given);
    let model: NativeModel | undefined;
    for (let tries = dice.int(0, 6); !model && tries > 0; tries--) {
      const index = dice.chance(0.8) ? 0 : dice.int(1, args.length - 1);
      await this.attempt("new", () => {
        model = make(args.with(index, dice.damage(args[index]) as never));
      });
    }
    const native = model ?? make(args);

    const invoke = async ({ method, args, onSuccess }: Call, damageRate: number) => {
      const isDamaged = dice.chance(damageRate);
      const given = isDamaged ? [dice.damage(args)].flat() : args;
      await this.attempt(method, async () => {
        const running = Reflect.apply(native[method], native, given);
        if (dice.chance(0.03) && running instanceof Promise) void this.attempt("close", () => native.close());
        const result = await running;
        if (isDamaged) return;
        onSuccess?.(result);
        if (model || method !== "score" || !args[3]) return;
        for (const { kind } of [...graph.ops, ...(graph.vision?.ops ?? [])]) this.trainedOps.add(kind);
      });
    };
    const calls = new Calls(dice, graph, trainable);
    for (const call of calls.opening()) await invoke(call, 0.03);
    for (let left = CALLS_PER_MODEL; left > 0; left--) await invoke(calls.next(), 0.35);
    await this.attempt("close", () => native.close());
    await invoke(calls.next(), 0);
  }

  private async attempt(method: string, call: () => unknown): Promise<void> {
    let counts = this.succeeded;
    try {
      await call();
    } catch (error) {
      // The standard library's messages, such as "std::bad_alloc", would mean that a check is missing.
      if (!(error instanceof Error && error.message.endsWith("."))) {
        throw new Error(`${method} failed with ${error}`, { cause: error });
      }
      counts = this.refused;
    }
    counts[method] = (counts[method] ?? 0) + 1;
  }
}
