import { readFileSync } from "node:fs";
import { evaluate, Registry, serve, train } from "espalier-rl";
import { expect, test } from "vitest";
import { buildProgram, commands } from "../../packages/cli/src/program.js";
import { configKeys } from "../../packages/cli/src/project/config/keys.js";
import { evalOptionGroups, serveOptionGroups, trainOptionGroups } from "../../packages/core/src/host.js";
import { trainerOptions } from "../../packages/core/src/training/options.js";
import { publicExports } from "../support/public-exports.js";

/**
 * Each line of a file in `names/` is `owner: name name ...`. Programs that users wrote depend on every one, so
 * a name is never taken out. One that is added is a new promise, and is written there by hand.
 */
function expectPinned(file: string, present: [owner: string, names: string[]][]) {
  const lines = readFileSync(new URL(`names/${file}.txt`, import.meta.url), "utf8")
    .trim()
    .split("\n");
  const pinned = lines
    .map((line) => line.split(/: ?/))
    .map(([owner, names]) => [owner, names.match(/\S+/g) ?? []]);
  const flat = (groups) =>
    new Set<string>(groups.flatMap(([owner, names]) => [owner, ...names.map((name) => `${owner}: ${name}`)]));
  const [before, now] = [flat(pinned), flat(present)];
  expect(
    [...before].filter((name) => !now.has(name)),
    "Promised, and gone",
  ).toEqual([]);
  expect(
    [...now].filter((name) => !before.has(name)),
    `New, and not yet in names/${file}.txt`,
  ).toEqual([]);
}

test("the package's exports, and their members", async () => {
  const exports = publicExports();
  const values = exports.filter(({ isValue }) => isValue).map(({ name }) => name);
  expect(Object.keys(await import("espalier-rl")).sort()).toEqual(values.sort());
  expectPinned(
    "exports",
    exports.map(({ name, isValue, members }) => [isValue ? name : `type ${name}`, members]),
  );
});

test("the commands, and their flags", async () => {
  const flagsOf = async (name: string) => {
    const command = (await buildProgram([name], {} as never)).commands.find((each) => each.name() === name);
    const words = command.registeredArguments.map(({ required }) => (required ? "<argument>" : "[argument]"));
    return [
      name,
      [...words, ...command.options.flatMap(({ long, short }) => [long ?? [], short ?? []].flat())],
    ];
  };
  expectPinned("flags", await Promise.all(Object.keys(commands).map(flagsOf)));
});

test("the keys of config.yml, and of the functions that do what the commands do", () => {
  const keysOf = (groups) => Object.values(groups).flatMap(Object.keys);
  expectPinned("keys", [
    ["config.yml", configKeys().flatMap(({ path, formerly }) => [path, formerly ?? []].flat())],
    ["Trainer", Object.keys(trainerOptions)],
    [train.name, keysOf(trainOptionGroups())],
    [evaluate.name, keysOf(evalOptionGroups())],
    [serve.name, keysOf(serveOptionGroups())],
  ]);
});

test("the built-in plugins, and their options", () => {
  const plugins = new Registry().list();
  expectPinned(
    "plugins",
    plugins.map(({ kind, name, optionKeys }) => [`${kind} ${name}`, [...optionKeys]]),
  );
});
