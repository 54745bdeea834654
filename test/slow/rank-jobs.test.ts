// Whole commands on several ranks. It needs Open MPI.
import { chmodSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { execa } from "execa";
import OpenAI from "openai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { rankPids } from "../../bench/rank-pids.js";
import { espalier, printed, SMALL_TASK, SMALL_TRAIN } from "../support/cli.js";
import { largestGap, open, readWeights } from "../support/model-fixtures.js";
import { hasEnded } from "../support/processes.js";
import { mpirun, underMpirun } from "../support/ranks.js";
import { outcomeOf, readLines, readRecord, smallRun } from "../support/small-run.js";

const TRAIN = `${SMALL_TRAIN} --dtype float32 --threads 1 --max-steps 3 --save-interval 1 --resume`;
const PROMPTLY = { timeout: 15_000 };

async function expectSameRun(run: string, single: string) {
  const [ours, theirs] = [run, single].map((folder) => readLines(`${folder}/metrics.jsonl`));
  expect(ours.map(({ reward, logprobGap }) => [reward, logprobGap])).toEqual(
    theirs.map(({ reward }) => [reward, 0]),
  );
  for (const [i, { gradNorm }] of ours.entries()) expect(gradNorm / theirs[i].gradNorm).toBeCloseTo(1, 4);
  const weightsOf = async (folder: string) => [
    ...(await readWeights(await open(`${folder}/model`))).values(),
  ];
  // Each step moves a weight by up to the rate, 1e-3.
  expect(largestGap(await weightsOf(run), await weightsOf(single))).toBeLessThan(1e-4);
}

/** Starts a run that holds still in its third step. */
async function heldRun(start: (env: Record<string, string>) => ReturnType<typeof espalier>, job: string) {
  const child = start({ HANG_AT: "3", TEST_JOB: job });
  await printed(child.stdout, /hanging/);
  const pids = rankPids(job);
  const allEnd = () => vi.waitFor(() => expect(pids.filter((pid) => !hasEnded(pid))).toEqual([]), PROMPTLY);
  onTestFinished(() => {
    for (const pid of pids.filter((one) => !hasEnded(one))) process.kill(pid, "SIGKILL");
  });
  return { child, pids, allEnd };
}

describe("with ranks of its own", () => {
  test("a rank's death ends the run, which resumes to the same bytes, or at another size", async () => {
    const { path } = smallRun();
    const run = (flags: string, env = {}) => espalier(`${TRAIN} ${flags}`, { cwd: path(), env });
    const { child, pids, allEnd } = await heldRun(
      (env) => run("--world-size 2 --save-path run", env),
      path(),
    );
    expect(pids).toHaveLength(2);
    process.kill(pids[1], "SIGKILL");
    const { exitCode, stderr } = await child;
    expect(exitCode).toBe(1);
    expect(stderr).toContain("error: Rank 1 was ended by SIGKILL");
    expect(stderr).toContain("Add --resume to go on from its checkpoint of step 2");
    expect(readRecord(path("run")).state).toBe("failed");
    await allEnd();

    await execa("cp", ["-r", path("run"), path("resized")]);
    await run("--world-size 2 --save-path run");
    await run("--world-size 2 --save-path whole");
    expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("whole")));
    await run("--world-size 4 --tp-size 2 --shard-weights --save-path resized");
    await run("--save-path single");
    for (const name of ["run", "resized"]) await expectSameRun(path(name), path("single"));
  });

  test("a rank that freezes ends the run", async () => {
    const { path } = smallRun();
    const start = (env: Record<string, string>) =>
      espalier(`${TRAIN} --tp-size 2 --save-path run`, {
        cwd: path(),
        env: { ...env, ESPALIER_RANK_TIMEOUT_S: "12" },
      });
    const { child, pids, allEnd } = await heldRun(start, path());
    process.kill(pids[1], "SIGSTOP");
    expect((await child).stderr).toContain("error: Rank 1 has given no sign of life for 12 seconds.");
    await allEnd();
  });

  test.each(["SIGTERM", "SIGKILL"] as const)(
    "%s saves what it can, and leaves no rank behind",
    async (signal) => {
      const { path } = smallRun();
      const command = `${TRAIN} --save-interval 9 --world-size 2 --save-path run`;
      const { child, pids, allEnd } = await heldRun((env) => espalier(command, { cwd: path(), env }), path());
      // systemd and Slurm signal every process of a job.
      const launcher = Number(readFileSync(`/proc/${pids[0]}/stat`, "utf8").split(" ")[3]);
      if (signal === "SIGTERM") for (const pid of [launcher, ...pids]) process.kill(pid, signal);
      child.kill(signal);
      await allEnd();
      if (signal === "SIGKILL") return;
      expect((await child).exitCode).toBe(143);
      expect(readdirSync(path("run/checkpoints"))).toEqual(["step-000002"]);
    },
  );

  test("a rank that freezes as it starts ends the command, which leaves nothing in a long TMPDIR", async () => {
    const { path } = smallRun({
      "freeze.cjs": `if (process.env.OMPI_COMM_WORLD_RANK === "1") process.kill(process.pid, "SIGSTOP");`,
    });
    const TMPDIR = path("t".repeat(100));
    mkdirSync(TMPDIR);
    const env = {
      TMPDIR,
      TEST_JOB: path(),
      NODE_OPTIONS: "--require ./freeze.cjs",
      ESPALIER_RANK_TIMEOUT_S: "3",
    };
    const { stderr } = await espalier(`eval ${SMALL_TASK} --world-size 2`, { cwd: path(), env });
    expect(stderr).toContain("The ranks did not start. They had 3 seconds");
    await vi.waitFor(() => expect(rankPids(path())).toEqual([]), PROMPTLY);
    expect(readdirSync(path()).filter((name) => name.startsWith("t") && name !== "tasks.jsonl")).toHaveLength(
      1,
    );
  });

  test("serve answers as one device does, and exits if a rank dies", async () => {
    const { path } = smallRun();
    const answers = [];
    for (const flags of ["", "--world-size 4 --tp-size 2"]) {
      const server = espalier(`serve --ckpt tiny --dtype float32 --port 0 ${flags}`, {
        env: { TEST_JOB: path() },
      });
      const [baseURL] = await printed(server.stdout, /http:\S+/);
      const { completions } = new OpenAI({ baseURL, apiKey: "none" }).chat;
      const ask = (content: string) =>
        completions.create({ model: "tiny", messages: [{ role: "user", content }], max_tokens: 8, seed: 1 });
      answers.push(
        (await Promise.all(["a", "b", "c"].map(ask))).map(({ choices }) => choices[0].message.content),
      );
      if (!flags) continue;
      process.kill(rankPids(path())[0], "SIGKILL");
      expect(await server).toMatchObject({
        exitCode: 1,
        stderr: expect.stringContaining("Rank 0 was ended"),
      });
    }
    expect(answers[1]).toEqual(answers[0]);
  });

  test("PPO with a critic, a reference and LoRA runs as on one device", async () => {
    const { path } = smallRun();
    const flags = "--algo ppo --kl-loss-coef 0.1 --lora-rank 4 --updates-per-batch 2 --max-steps 2";
    await espalier(`${TRAIN} ${flags} --save-path single`, { cwd: path() });
    await espalier(`${TRAIN} ${flags} --world-size 2 --shard-weights --save-path run`, { cwd: path() });
    const [ours, theirs] = ["run", "single"].map((name) => readLines(path(`${name}/metrics.jsonl`)));
    expect(ours.map(({ logprobGap }) => logprobGap)).toEqual([0, 0]);
    for (const key of ["loss", "gradNorm"]) expect(ours[1][key] / theirs[1][key], key).toBeCloseTo(1, 3);
    expect(ours[1].algorithm.valueLoss / theirs[1].algorithm.valueLoss).toBeCloseTo(1, 3);
  });
});

describe("under mpirun", () => {
  test("a command runs once, on all of the ranks, and a rank's death ends them all", async () => {
    const { path } = smallRun();
    const run = (env = {}) => underMpirun(mpirun(2), `${TRAIN} --save-path run`, { cwd: path(), env });
    const { child, pids, allEnd } = await heldRun(run, path());
    process.kill(pids[1], "SIGKILL");
    expect((await child).stderr).toMatch(/rank 1 .* exited on signal 9/s);
    await allEnd();

    const { exitCode, stdout } = await run();
    expect([exitCode, stdout.match(/Finished at step 3/g)?.length]).toEqual([0, 1]);
    await espalier(`${TRAIN} --world-size 2 --save-path local`, { cwd: path() });
    expect(outcomeOf(path("run"))).toEqual(outcomeOf(path("local")));
  });

  test("a signal to every rank, as a scheduler sends, saves a checkpoint", async () => {
    const { path } = smallRun();
    const command = `${TRAIN} --save-interval 9 --tp-size 2 --save-path run`;
    const { child, pids } = await heldRun(
      (env) => underMpirun(mpirun(2), command, { cwd: path(), env }),
      path(),
    );
    for (const pid of pids.toReversed()) process.kill(pid, "SIGTERM");
    await child;
    expect(readRecord(path("run"))).toMatchObject({ state: "stopped", step: 2 });
  });

  test("a world size that is not the launcher's is refused", async () => {
    const { path } = smallRun();
    const { exitCode, stderr } = await underMpirun(mpirun(2), `eval ${SMALL_TASK} --world-size 4`, {
      cwd: path(),
    });
    expect([exitCode, stderr]).toEqual([2, expect.stringContaining("the launcher started 2 ranks")]);
  });

  test("a script with two Trainers goes on in the first rank alone", async () => {
    const { path } = smallRun({
      "script.mjs": `
        import { Trainer } from ${JSON.stringify(new URL("../../dist/index.js", import.meta.url).href)};
        for (const tpSize of [1, 2]) {
          const trainer = new Trainer({ modelPath: "tiny", tpSize });
          await trainer.init();
          console.log(trainer.model.maxRunningRequests, process.env.OMPI_COMM_WORLD_RANK);
          await trainer.close();
        }`,
    });
    expect(await underMpirun(mpirun(2), "", { cwd: path(), program: path("script.mjs") })).toMatchObject({
      exitCode: 0,
      stdout: "512 undefined\n256 undefined",
    });
  });

  // Only root can make a network namespace.
  test.skipIf(process.getuid?.() !== 0)("one run spans two network namespaces", async () => {
    const hosts = ["a", "b"].map((name) => `esp${process.pid}${name}`);
    const ip = (words: string) => execa("ip", words.split(" "));
    for (const host of hosts) {
      await ip(`netns add ${host}`);
      onTestFinished(async () => void (await ip(`netns delete ${host}`)));
    }
    await ip(`-n ${hosts[0]} link add wire type veth peer name wire netns ${hosts[1]}`);
    for (const [i, host] of hosts.entries()) {
      await ip(`-n ${host} address add 10.77.0.${i + 1}/24 dev wire`);
      for (const link of ["lo", "wire"]) await ip(`-n ${host} link set ${link} up`);
    }
    // It stands in for ssh, and gives the second machine a name of its own.
    const { path } = smallRun({
      remote: `#!/bin/sh\nshift\nexec ip netns exec ${hosts[1]} unshare --uts sh -c "hostname second; $*"\n`,
    });
    chmodSync(path("remote"), 0o755);
    const launch = `ip netns exec ${hosts[0]} mpirun -n 4 --host 10.77.0.1:2,10.77.0.2:2 --bind-to none
      --mca plm_rsh_agent remote --mca btl self,vader,tcp --mca mpi_yield_when_idle 1`;
    const { exitCode, stderr } = await underMpirun(launch, `${TRAIN} --tp-size 2 --save-path run`, {
      cwd: path(),
    });
    expect(exitCode, stderr).toBe(0);
    await espalier(`${TRAIN} --save-path single`, { cwd: path() });
    await expectSameRun(path("run"), path("single"));

    const { stdout } = await ip(`-n ${hosts[1]} -json -stats link show wire`);
    const modelBytes = readFileSync(path("run/model/model.safetensors")).length;
    expect(JSON.parse(stdout)[0].stats64.tx.bytes).toBeGreaterThan(3 * modelBytes);
  });
});
