import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { type BackendStatus, InputError, messageOf } from "espalier-rl";
import { Build } from "./build.js";
import { gibibytesOf, gpuCount, limitsOf } from "./cards.js";
import { type Flags, type Stage, TESTS } from "./flags.js";
import { judgeLearning, type Learning, learningJobOf } from "./learning.js";
import { measurePeers } from "./peers.js";
import { jsonLines, Programs, ROOT, script } from "./programs.js";
import { compare, describeFigures, type Report, type StageResult } from "./report.js";
import { runOpTests, runSuite } from "./suites.js";
import { BENCHMARKS, type Benchmark, type GpuJob, jobOf, LEAST_GIBIBYTES, type Timing } from "./workloads.js";

/** With less, tests that run at once would starve each other. A 24 GB card reports as little as 22 GiB. */
const TO_OVERLAP = { cores: 8, gibibytes: 22 };
/** The limits are there to end a hang, and leave room for a slow card. */
const TEST_TIMEOUT_SECONDS = 600;
const BENCHMARK_TIMEOUT_SECONDS = 300;
const EMULATED_TIMEOUT_SECONDS = 1800;

/** A stage returns what it found, or why it had nothing to do. It fails by throwing. */
type Work = () => Promise<string | { skipped: string }>;

/** One run of the check. The report is written after each stage, so a run that is killed leaves one too. */
export class GpuCheck {
  private readonly startedAt = new Date();
  private readonly programs: Programs;
  private readonly build: Build;
  private readonly jobs: GpuJob[];
  private readonly stages: StageResult[] = [];
  private readonly ours = new Map<Benchmark, Timing>();
  private readonly theirs = new Map<Benchmark, Timing>();
  private readonly versions: Record<string, string | undefined> = {};
  private gpu?: string;

  constructor(private readonly flags: Flags) {
    this.programs = new Programs(`${flags.out}.log`);
    this.build = new Build(this.programs, flags);
    this.jobs = BENCHMARKS.filter((name) => flags.stages.includes(name)).map((name) =>
      jobOf(name, flags.emulated),
    );
  }

  /** Builds, tests, and then measures with the GPU to itself. */
  async run(): Promise<Report> {
    try {
      mkdirSync(dirname(this.flags.out), { recursive: true });
      writeFileSync(`${this.flags.out}.log`, "");
      this.save(false);
    } catch (error) {
      throw new InputError(`--out must name a file that can be written: ${messageOf(error)}`);
    }
    await this.stage("build", () => this.build.run());
    await this.findVersions();
    await this.stage("gpu", () => this.findGpu());
    const tests = TESTS.filter((name) => this.flags.stages.includes(name));
    const test = (name: (typeof TESTS)[number]) => this.stageOnGpu(name, () => this.test(name));
    const roomy = gibibytesOf(this.gpu ?? "") >= TO_OVERLAP.gibibytes;
    if (roomy && availableParallelism() >= TO_OVERLAP.cores) await Promise.all(tests.map(test));
    else for (const name of tests) await test(name);
    if (this.flags.stages.includes("ranks")) await this.stageOnGpu("ranks", () => this.testRanks());
    for (const job of this.jobs) await this.stageOnGpu(job.name, () => this.measure(job));
    if (this.flags.peers && this.jobs.length > 0) await this.stageOnGpu("peers", () => this.measurePeers());
    return this.save(true);
  }

  private async stage(name: string, work: Work): Promise<void> {
    const start = performance.now();
    const ending = await work().then(
      (found) =>
        typeof found === "string"
          ? ({ result: "passed", detail: found } as const)
          : ({ result: "skipped", detail: found.skipped } as const),
      (error) => ({ result: "failed", detail: messageOf(error) }) as const,
    );
    const seconds = (performance.now() - start) / 1000;
    this.stages.push({ name, seconds, ...ending });
    console.log(`${name} ${ending.result} (${seconds.toFixed(0)} s): ${ending.detail}`);
    this.save(false);
  }

  private stageOnGpu(name: Stage | "peers", work: Work): Promise<void> {
    return this.stage(name, this.gpu ? work : async () => ({ skipped: "There is no usable GPU." }));
  }

  private async findVersions(): Promise<void> {
    const query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"];
    const { output } = await this.programs.attempt(query, { timeoutSeconds: 20 });
    Object.assign(this.versions, {
      espalier: JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")).version,
      node: process.versions.node,
      driver: /^[\d.]+$/m.exec(output)?.[0],
      nvcc: this.build.nvccVersion,
    });
  }

  private async findGpu(): Promise<string> {
    if (!existsSync(this.build.addon)) throw new Error(`${this.build.addon} has not been built.`);
    const [{ usable, detail }] = jsonLines<BackendStatus>(await this.runScript(60, "status.ts"));
    if (!usable) throw new Error(detail);
    if (/emulat/i.test(detail) !== this.flags.emulated) {
      throw new Error(`The backend runs on ${detail}. Give --emulated for the emulator, and only for it.`);
    }
    this.gpu = detail;
    return detail;
  }

  private async test(name: (typeof TESTS)[number]): Promise<string> {
    const options = this.optionsFor(TEST_TIMEOUT_SECONDS);
    if (name === "ops" && this.build.lacksGoogleTest) {
      throw new Error(
        "The op tests need GoogleTest. Install it, or set GOOGLETEST_SOURCE_DIR to its sources.",
      );
    }
    if (name === "ops") return runOpTests(this.programs, this.build.opTests, options);
    if (name !== "tictactoe") return runSuite(this.programs, name, options);
    const job = learningJobOf(this.flags.emulated);
    const output = await this.runScript(TEST_TIMEOUT_SECONDS, "tictactoe.ts", JSON.stringify(job));
    return judgeLearning(jsonLines<Learning>(output)[0], job);
  }

  private async testRanks(): ReturnType<Work> {
    const { emulated } = this.flags;
    const visible = emulated ? "0,1,2,3" : process.env.CUDA_VISIBLE_DEVICES;
    const { output } = await this.programs.attempt(["nvidia-smi", "--list-gpus"], { timeoutSeconds: 20 });
    const gpus = gpuCount(output, visible);
    if (gpus < 2) return { skipped: "It needs two GPUs." };
    const { env, ...options } = this.optionsFor(TEST_TIMEOUT_SECONDS);
    const own = { ESPALIER_TEST_RANKS: String(gpus), ...(visible && { CUDA_VISIBLE_DEVICES: visible }) };
    return runSuite(this.programs, "ranks", { ...options, env: { ...env, ...own } });
  }

  private async measure(job: GpuJob): ReturnType<Work> {
    if (!this.fits(job)) return { skipped: `It needs a card with ${LEAST_GIBIBYTES[job.name]} GiB.` };
    const { maxBatchTokens, profile, emulated } = this.flags;
    const run = (changes: Partial<GpuJob>, ...args: string[]) =>
      this.runScript(
        BENCHMARK_TIMEOUT_SECONDS,
        "our-side.ts",
        JSON.stringify({ ...job, ...changes, maxBatchTokens }),
        ...args,
      );
    const [ours] = jsonLines<Timing>(await run({}));
    if (!emulated) this.ours.set(job.name, ours);
    // A profile waits for the GPU after each kernel, so it cannot come from the timed run.
    if (profile) console.log((await run({ warmUps: 1, runs: 1 }, "profile")).trimEnd());
    const found = emulated ? "rehearsed" : describeFigures(compare(job, { ours }, this.limits()).ours);
    return job.name === "agentic" ? `${found}; logprobGap 0` : found;
  }

  /** A peer's fault is no fault of this GPU or backend, so it never fails the check. */
  private async measurePeers(): ReturnType<Work> {
    const { emulated } = this.flags;
    const jobs = this.jobs.filter((job) => this.fits(job));
    if (jobs.length === 0) return { skipped: "No benchmark fits this card." };
    const results = await measurePeers(this.programs, jobs, emulated ? "cpu" : "cuda");
    if (!results) return { skipped: "Python lacks torch or transformers." };
    for (const { name, timing } of results) if (timing && !emulated) this.theirs.set(name, timing);
    const settings = results.find(({ timing }) => timing)?.timing?.settings;
    for (const name of ["torch", "transformers"]) this.versions[name] = settings?.[name].toString();
    const errors = results.flatMap(({ name, error }) =>
      error ? [`${name} was not measured: ${error}`] : [],
    );
    if (errors.length > 0) return { skipped: errors.join("\n") };
    return `torch ${this.versions.torch}, transformers ${this.versions.transformers}`;
  }

  private runScript(timeoutSeconds: number, file: string, ...args: string[]): Promise<string> {
    return this.programs.run(script(file, ...args), this.optionsFor(timeoutSeconds));
  }

  private optionsFor(timeoutSeconds: number) {
    return {
      timeoutSeconds: this.flags.emulated ? EMULATED_TIMEOUT_SECONDS : timeoutSeconds,
      env: { ESPALIER_CUDA_ADDON: this.build.addon },
    };
  }

  private fits({ name }: GpuJob): boolean {
    return this.flags.emulated || gibibytesOf(this.gpu ?? "") >= LEAST_GIBIBYTES[name];
  }

  private limits() {
    return limitsOf(this.gpu ?? "", this.flags.limits);
  }

  private save(finished: boolean): Report {
    const limits = this.limits();
    const report: Report = {
      passed: finished && this.stages.every(({ result }) => result !== "failed"),
      finished,
      emulated: this.flags.emulated,
      startedAt: this.startedAt.toISOString(),
      seconds: (Date.now() - this.startedAt.getTime()) / 1000,
      gpu: this.gpu,
      limits,
      versions: this.versions,
      stages: this.stages,
      benchmarks: this.jobs
        .filter(({ name }) => this.ours.has(name) || this.theirs.has(name))
        .map((job) =>
          compare(job, { ours: this.ours.get(job.name), theirs: this.theirs.get(job.name) }, limits),
        ),
    };
    writeFileSync(this.flags.out, `${JSON.stringify(report, null, 2)}\n`);
    return report;
  }
}
