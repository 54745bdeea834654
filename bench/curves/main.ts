import { writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { InputError } from "espalier-rl";
import { execa } from "execa";
import { installPython, peersCache } from "../peers/install.js";
import { runScript, splitFlags } from "../script.js";
import { argumentsOf, EXPERIMENTS, type Experiment, MODEL } from "./experiments.js";
import { trainOurs } from "./ours.js";
import { type Run, summarise, toCsv } from "./table.js";
import { trainTrl } from "./trl.js";

const NAMES = EXPERIMENTS.map(({ name }) => name);
const USAGE = `Usage: npm run bench:curves -- [flags]

  --only A,B    Some of: ${NAMES.join(", ")}
  --seeds A,B   The seeds (default: 0,1,2)
  --threads N   Threads on both sides (default: the cores available)
  --float32     Compute in float32 on both sides, and not in BF16. Give it an --output of its own
  --output DIR  For the runs, and each task's CSV file and picture (default: runs/curves).
                Runs that are already there are not repeated`;

const text = { type: "string" } as const;
const toggle = { type: "boolean" } as const;
const OPTIONS = { only: text, seeds: text, threads: text, float32: toggle, output: text, help: toggle };

interface Settings {
  readonly seeds: number[];
  readonly threads: number;
  readonly float32: boolean;
  readonly output: string;
}

await runScript(async () => {
  const given = splitFlags(process.argv.slice(2), OPTIONS, USAGE);
  const only = given.only?.split(",") ?? NAMES;
  const unknown = only.find((name) => !NAMES.includes(name));
  if (unknown !== undefined) throw new InputError(`--only takes ${NAMES.join(", ")}, not "${unknown}".`);
  if (!/^\d+(,\d+)*$/.test(given.seeds ?? "0")) throw new InputError("--seeds takes whole numbers: 0,1,2.");
  if (!/^[1-9]\d*$/.test(given.threads ?? "1"))
    throw new InputError("--threads takes a whole number from 1.");
  const settings = {
    seeds: (given.seeds ?? "0,1,2").split(",").map(Number),
    threads: Number(given.threads ?? availableParallelism()),
    float32: given.float32 ?? false,
    output: given.output ?? join("runs", "curves"),
  };
  if (given.help) console.log(USAGE);
  else for (const each of EXPERIMENTS.filter(({ name }) => only.includes(name))) await record(each, settings);
});

async function record(experiment: Experiment, { seeds, threads, float32, output }: Settings): Promise<void> {
  const { name, withTrl } = experiment;
  const args = ["--ckpt", MODEL, ...(await argumentsOf(experiment, output))];
  const runs: Run[] = [];
  for (const seed of seeds) {
    const ourRun = join(output, `${name}-${seed}`);
    const device = [
      "--backend",
      "cpu",
      "--threads",
      String(threads),
      ...(float32 ? ["--dtype", "float32"] : []),
    ];
    runs.push({
      trainer: "Espalier",
      seed,
      ...(await trainOurs([...args, ...device, "--seed", String(seed)], ourRun)),
    });
    if (!withTrl) continue;
    const python = await installPython(peersCache());
    const setup = { python, threads, float32, seed, ourRun, rowsPath: join(output, `${name}.jsonl`) };
    runs.push({ trainer: "TRL", seed, ...(await trainTrl(experiment, setup)) });
  }
  const table = join(output, `${name}.csv`);
  await writeFile(table, toCsv(runs));
  console.log(`${name}\n${summarise(runs)}`);
  const plot = fileURLToPath(new URL("plot.py", import.meta.url));
  const python = await installPython(peersCache(), "matplotlib");
  await execa(python, [plot, table, join(output, `${name}.png`)], { env: { MPLBACKEND: "agg" } });
}
