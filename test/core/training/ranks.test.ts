import { backend, InputError, launchOf, Registry, Trainer } from "espalier-rl";
import { expect, onTestFinished, test, vi } from "vitest";
import { espalier } from "../../support/cli.js";
import { fixtureFolder } from "../../support/model-fixtures.js";
import { tinyTrainer } from "../../support/tiny-trainer.js";

async function refusalOf(options: object): Promise<string> {
  const trainer = new Trainer(
    { modelPath: "tiny", backend: "cpu", ...options },
    { registry: new Registry() },
  );
  onTestFinished(() => trainer.close());
  const error = await trainer.init().catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  return error.message;
}

test.each([
  [
    { OMPI_COMM_WORLD_RANK: "1", OMPI_COMM_WORLD_SIZE: "4" },
    { rank: 1, size: 4 },
  ],
  [
    { PMI_RANK: "0", PMI_SIZE: "2" },
    { rank: 0, size: 2 },
  ],
  [
    { PMIX_RANK: "7", SLURM_STEP_NUM_TASKS: "16" },
    { rank: 7, size: 16 },
  ],
  [{ OMPI_COMM_WORLD_RANK: "0", OMPI_COMM_WORLD_SIZE: "1" }, undefined],
  // A batch script has these, and is one process.
  [{ SLURM_PROCID: "0", SLURM_NTASKS: "16" }, undefined],
])("the environment %j is the launch %j", (env, launch) => {
  expect(launchOf(env)).toEqual(launch);
});

test("sizes that do not divide are refused before any rank starts", async () => {
  expect(await refusalOf({ worldSize: 3, tpSize: 2 })).toBe(
    "worldSize (3) must be a multiple of tpSize (2).",
  );
  expect(await refusalOf({ tpSize: 3 })).toContain("does not divide the model's 4 attention heads");
});

test("srun without MPI is refused, since each task would start a run of its own", async () => {
  vi.stubEnv("SLURM_STEP_NUM_TASKS", "2");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(await refusalOf({ worldSize: 2 })).toContain("--mpi=pmix");
});

test("mpirun with one rank is refused, and so is --detach under a launcher", async () => {
  const env = { OMPI_COMM_WORLD_RANK: "0", OMPI_COMM_WORLD_SIZE: "2" };
  expect(await espalier("run --detach", { env })).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("mpirun"),
  });
  vi.stubEnv("OMPI_COMM_WORLD_SIZE", "1");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(await refusalOf({ worldSize: 2 })).toContain("mpirun started one rank, and 2 are needed");
});

test("sharding the weights of one copy is said to have no effect", async () => {
  const onWarning = vi.fn();
  await tinyTrainer({ shardWeights: true }, { onWarning });
  expect(onWarning).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("has no effect on one copy"));
});

test("a backend that has no ranks says so", async () => {
  @backend("single")
  class _Single {
    capabilities = { constraints: true, entropy: true, exactLogprobs: true };
    status = () => ({ usable: true, priority: -1, detail: "" });
    load = () => Promise.reject(new Error("It was loaded."));
  }
  expect(await refusalOf({ backend: "single", worldSize: 2 })).toContain("does not run on several ranks");
});

test("check reports MPI and NCCL, and sizes a model for one of several ranks", async () => {
  const { collectives } = JSON.parse((await espalier("check --json")).stdout);
  expect(collectives).toMatchObject([{ name: "mpi" }, { name: "nccl" }]);
  const fullBytes = async (flags: string) => {
    const { stdout } = await espalier(`check --json --backend cpu --ckpt ${fixtureFolder("qwen3")} ${flags}`);
    return JSON.parse(stdout).modes.at(-1).weightBytes;
  };
  const share = (await fullBytes("--world-size 4 --tp-size 2")) / (await fullBytes(""));
  expect(share).toBeGreaterThan(0.25);
  expect(share).toBeLessThan(0.4);
});
