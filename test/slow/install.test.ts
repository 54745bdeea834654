import { existsSync, readdirSync, symlinkSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { TEMPLATES } from "../../packages/cli/src/commands/init/templates.js";
import { asStranger, expectDashboard, expectTypes, pack, runRecord, succeed } from "../support/installed.js";
import { mockOpenAi } from "../support/mock-openai.js";
import { KEY, StandIn } from "../support/tinker/stand-in.js";
import { userFolder } from "../support/user-folder.js";

const ROW = { prompt: "Say yes.", answer: "yes" };
const TASK = ["--dataset-path", "tasks.jsonl", "--reward", "exact-match"];

// The installs that compile the engine take minutes, and are in test/release.
test("the tarball works without the engine, and says how to build it", async () => {
  const path = userFolder({ "package.json": "{}", "tasks.jsonl": JSON.stringify(ROW), "bin/.keep": "" });
  const tarball = await pack(".", path(), "--ignore-scripts");
  const shipped = tarball.files.map((file) => file.path);
  expect(shipped.filter((file) => /\.map$|tsbuildinfo|^(native\/)?test\//.test(file))).toEqual([]);
  for (const { name, borrowed = {} } of TEMPLATES) {
    const own = readdirSync(`templates/${name}`).map((file) => `templates/${name}/${file}`);
    expect(shipped).toEqual(expect.arrayContaining([...own, ...Object.values(borrowed)]));
  }

  await succeed(path(), ["npm", "install", "--ignore-scripts", tarball.path]);
  const command = [path("node_modules/.bin/espalier")];
  const espalier = (args: string, env = {}) => asStranger(path(), [...command, ...args.split(" ")], env);
  symlinkSync(process.execPath, path("bin/node"));
  const [init, build] = await Promise.all([
    espalier("init --template sft project"),
    espalier("build", { PATH: path("bin"), CXX: "", ESPALIER_CUDA: "0", ESPALIER_MPI: "0" }),
  ]);
  expect(init).toMatchObject({ exitCode: 0, stderr: expect.stringContaining('Run "npx espalier build"') });
  expect(build.stderr).toMatch(/no C\+\+ compiler.*no CMake.*sudo apt install g\+\+ cmake make/s);
  expect(build.exitCode).toBe(1);

  await succeed(path("node_modules/espalier-rl"), ["npm", "run", "install"], { ESPALIER_BUILD_NATIVE: "0" });
  expect(existsSync(path("node_modules/espalier-rl/build/Release"))).toBe(false);
  const [hosted, tinker] = await Promise.all([mockOpenAi(() => "yes"), StandIn.start("service")]);
  onTestFinished(() => tinker.close());
  const remote = "--lora-rank 2 --n-samples 2 --max-new-tokens 2 --max-context-len 256 --save-path run";
  const commands = async () => {
    const local = await espalier("run project --ckpt tiny");
    expect(local).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('Run "npx espalier build"') });
    expect(await espalier("check")).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining("No engine"),
    });
    expect((await espalier("data tasks.jsonl")).stdout).toContain(ROW.prompt);
    expect((await espalier("plugins")).stdout).toMatch(/^backend +tinker/m);
    const model = JSON.parse((await espalier("check --ckpt tiny --json")).stdout);
    expect(model).toMatchObject({ supported: true, backend: null, modes: [] });
    const evaluation = `eval --json --ckpt any --backend openai --base-url ${hosted.baseUrl}`;
    const result = await succeed(path(), [...command, ...evaluation.split(" "), ...TASK], {
      OPENAI_API_KEY: "",
    });
    expect(JSON.parse(result)).toMatchObject({ episodes: 1, reward: 1 });
    const training = `train --ckpt tiny --backend tinker --base-url ${tinker.url} ${remote}`;
    await succeed(path(), [...command, ...training.split(" "), ...TASK], { TINKER_API_KEY: KEY });
    expect(runRecord(path("run"))).toMatchObject({ state: "finished", step: 1 });
    await expectDashboard(path(), command);
  };
  await Promise.all([commands(), expectTypes(path(), { module: "NodeNext" })]);
});
