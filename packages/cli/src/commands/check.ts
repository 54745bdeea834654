import { join } from "node:path";
import { execa } from "execa";
import { buildRecord } from "../../../backends/src/engine/build-record.js";
import { collectiveStatuses } from "../../../backends/src/ranks/status.js";
import {
  checkedModelOptions,
  checkModel,
  checkOptions,
  loadPluginFiles,
  OptionError,
  type PluginPaths,
  parseOptions,
  sandboxStatus,
} from "../../../core/src/host.js";
import { messageOf, Registry } from "../../../core/src/index.js";
import type { CommandContext, CommandDefinition } from "../command.js";
import { formatColumns } from "../format.js";
import { BUILD_ADVICE } from "../installation.js";
import { modelReport } from "./check/model-report.js";

const PROBE_TIMEOUT_MS = 10_000;

/** `espalier check` */
export const definition: CommandDefinition = {
  groups: () => ({ Model: checkedModelOptions, Plugins: { plugin: checkOptions.plugin } }),
  async run(config: object, context) {
    const { modelPath, ...options } = parseOptions(checkOptions, config);
    if (modelPath === undefined) {
      const idle = Object.keys(config).find((key) => key in checkedModelOptions);
      if (idle) throw new OptionError(checkOptions, (name) => `${name(idle)} needs ${name("modelPath")}.`);
      return checkMachine(options, context);
    }
    const check = await checkModel({ ...options, modelPath }, context.hooks);
    context.print(check, check.supported ? modelReport(check) : `${check.model}: not supported`);
    if (!check.supported) throw new Error(check.reason);
  },
};

async function checkMachine(paths: PluginPaths, { print }: CommandContext): Promise<void> {
  const [{ backends, canLoad, sandboxes }, gpus, compiler, cudaCompiler, cmake] = await Promise.all([
    pluginStatuses(paths),
    outputOf("nvidia-smi", ["--query-gpu=name,memory.total", "--format=csv,noheader"]),
    firstVersion([process.env.CXX, "c++", "g++", "clang++"]),
    firstVersion([process.env.CUDA_HOME && join(process.env.CUDA_HOME, "bin", "nvcc"), "nvcc"]),
    firstVersion(["cmake"]),
  ]);
  const gpu = gpus?.split("\n").join("; ") ?? null;
  const record = buildRecord();
  const built = record?.summary ?? null;
  const sandbox = sandboxes.find(({ usable }) => usable)?.name ?? null;
  const collectives = collectiveStatuses();
  const found = { built, node: process.version, gpu, compiler, cudaCompiler, cmake, sandbox };
  print(
    { backends, collectives, ...found, sandboxes },
    formatColumns([
      ...backends.map((status) => row("Backend", status)),
      ...collectives.map((status) => row("Collectives", status)),
      ["Built", built ?? "not by npm install or espalier build"],
      ["Node.js", found.node],
      ["GPU", gpu ?? "none found"],
      ["C++ compiler", compiler ?? "none found"],
      ["CUDA compiler", cudaCompiler ?? "none found"],
      ["CMake", cmake ?? "none found"],
      ...sandboxes.map((status) => row("Sandbox", status)),
    ]),
  );
  if (canLoad || record?.leftOut) return;
  throw new Error(`No backend can run on this machine.${record ? "" : ` ${BUILD_ADVICE}`}`);
}

function row(kind: string, { name, usable, detail }: { name: string; usable: boolean; detail: string }) {
  return [`${kind} ${name}`, usable ? detail : `unusable: ${detail}`];
}

/** The sandboxes are in the order in which a run would try them. */
async function pluginStatuses(paths: PluginPaths) {
  const registry = new Registry();
  await loadPluginFiles(registry, paths);
  // A backend for hosted models is usable anywhere, which says nothing of this machine.
  let canLoad = false;
  const statusOf = async ({ name }: { name: string }) => {
    try {
      const backend = await registry.resolve("backend", name);
      const { usable, detail, ...rest } = await backend.status();
      canLoad ||= usable && "load" in backend && !("onlyByName" in rest && rest.onlyByName);
      return { name, usable, detail };
    } catch (error) {
      return { name, usable: false, detail: messageOf(error) };
    }
  };
  const [backends, sandboxes] = await Promise.all([
    Promise.all(registry.list("backend").map(statusOf)),
    Promise.all(
      registry.list("sandbox").map(async ({ name }) => ({ name, ...(await sandboxStatus(registry, name)) })),
    ),
  ]).finally(() => registry.dispose());
  sandboxes.sort((a, b) => b.priority - a.priority);
  return {
    backends,
    canLoad,
    sandboxes: sandboxes.map(({ name, usable, detail }) => ({ name, usable, detail })),
  };
}

/** The version line of the first of these programs that runs. */
async function firstVersion(programs: readonly (string | undefined)[]): Promise<string | null> {
  for (const program of programs) {
    const lines = program ? (await outputOf(program, ["--version"]))?.split("\n") : undefined;
    if (lines) return lines.find((line) => /\d+\.\d+/.test(line)) ?? lines[0];
  }
  return null;
}

async function outputOf(program: string, args: readonly string[]): Promise<string | undefined> {
  const { failed, stdout } = await execa(program, args, {
    reject: false,
    stdin: "ignore",
    timeout: PROBE_TIMEOUT_MS,
  });
  return failed || stdout === "" ? undefined : stdout;
}
