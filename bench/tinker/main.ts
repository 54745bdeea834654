import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { messageOf, Trainer } from "espalier-rl";
import { execa } from "execa";
import { peersCache } from "../peers/install.js";
import { checkLearning } from "./learning.js";
import { SkyRl } from "./skyrl.js";

const SUITE = ["test/backends/conformance.test.ts", "test/backends/conformance-adapters.test.ts"];

const flags = new Command("npm run check:tinker --")
  .description("Runs the conformance suite and a short RL run on the tinker backend, against a real server.")
  .option("--url <URL>", "a server that runs the model tiny, instead of a SkyRL that is started here")
  .option("--write-model <DIR>", "only write tiny to a folder, for such a server")
  .option("--skyrl <VERSION>", "the release to install", "0.4.0")
  .option("--python <PYTHON>", "the Python for SkyRL, as uv takes it: a version or a path", "3.12")
  .option("--cache <DIR>", "where SkyRL is installed", peersCache())
  .parse()
  .opts<{ url?: string; writeModel?: string; skyrl: string; python: string; cache: string }>();

async function writeTiny(directory: string): Promise<void> {
  const trainer = new Trainer({ modelPath: "tiny", backend: "cpu", dtype: "float32" }, { trainable: false });
  await trainer.init();
  await trainer.save(directory).finally(() => trainer.close());
}

async function checkConformance(url: string, folder: string) {
  const report = join(folder, "conformance.json");
  const reporters = ["--reporter=verbose", "--reporter=json", `--outputFile.json=${report}`];
  const { failed } = await execa(
    "vitest",
    ["run", ...SUITE, "--no-file-parallelism", "--testTimeout=900000", ...reporters],
    {
      ...{ cwd: fileURLToPath(new URL("../..", import.meta.url)), preferLocal: true, reject: false },
      env: { ESPALIER_TEST_BACKEND: "tinker", TINKER_BASE_URL: url },
      stdio: ["ignore", 2, 2],
    },
  );
  const { numPassedTests, numFailedTests, numPendingTests } = JSON.parse(await readFile(report, "utf8"));
  return {
    passed: !failed && numPassedTests > 0,
    tests: numPassedTests,
    failed: numFailedTests,
    skipped: numPendingTests,
  };
}

async function check(folder: string): Promise<boolean> {
  const server = flags.url
    ? undefined
    : await SkyRl.install(resolve(flags.cache), flags.skyrl, flags.python, folder);
  const url = flags.url ?? server?.url ?? "";
  // A key that is meant for the service is not for a server of our own.
  if (server) delete process.env.TINKER_API_KEY;
  for (const signal of ["SIGINT", "SIGTERM"]) {
    process.once(signal, () => Promise.resolve(server?.stop()).then(() => process.exit(130)));
  }
  const restart = async () => {
    await server?.stop();
    await server?.start();
  };
  try {
    const startedAt = performance.now();
    await writeTiny(join(folder, "tiny"));
    await restart();
    const conformance = await checkConformance(url, folder);
    const learning = await checkLearning(url, folder, restart);
    const seconds = Math.round((performance.now() - startedAt) / 1000);
    console.log(JSON.stringify({ skyrl: server && flags.skyrl, conformance, learning, seconds }, null, 2));
    return conformance.passed && learning.passed;
  } finally {
    await server?.stop();
  }
}

if (flags.writeModel) await writeTiny(flags.writeModel);
else {
  const folder = await mkdtemp(join(tmpdir(), "espalier-check-tinker-"));
  const passed = await check(folder).catch((error: unknown) => console.error(messageOf(error)));
  if (passed) await rm(folder, { recursive: true });
  else console.error(`The check failed. Its files are in ${folder}.`);
  process.exitCode = passed ? 0 : 1;
}
