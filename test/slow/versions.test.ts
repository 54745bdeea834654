import {
  appendFileSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { definition } from "../../packages/cli/src/commands/versions.js";
import { VersionStore } from "../../packages/core/src/learning/versions/index.js";
import { runCommand } from "../support/command.js";
import { SOME_IDS, tinyTrainer } from "../support/tiny-trainer.js";
import { interceptFiles, systemError } from "../support/traffic-store.js";
import { userFolder } from "../support/user-folder.js";
import { foldersIn, learner, logprobsOf } from "../support/versioned-learner.js";

describe("serving versions", () => {
  it("keeps the record of a rejected candidate, and none of its weights", async () => {
    const { versions, folder, stage, loaded } = await learner();
    await versions.reject(await stage(), { reward: Number.NaN, liveReward: 1, reason: "worse" });
    await versions.discard(await stage());
    expect(versions.list()).toMatchObject([
      { status: "live" },
      { status: "rejected", gate: { reason: "worse" } },
    ]);
    expect([foldersIn(folder), loaded()]).toEqual([["version-000000"], 1]);
  });

  it("leaves the version that was live when the rollback was asked for", async () => {
    const { versions, stage, publish } = await learner();
    await publish();
    const candidate = await stage();
    await Promise.all([versions.publish(candidate), versions.rollback()]);
    expect(versions.live.number).toBe(0);
  });

  it("prunes, but not the first, the newest or those that the live one descends from", async () => {
    const { versions, folder, publish, statuses } = await learner({ keep: 1 });
    for (let i = 0; i < 3; i++) await publish();
    expect(statuses()).toEqual(["stored", "pruned", "stored", "live"]);
    await versions.rollback();
    await publish();
    expect(foldersIn(folder)).toEqual(["version-000000", "version-000002", "version-000004"]);
    await expect(versions.rollback(1)).rejects.toThrow("Version 1 was pruned. These are stored: 0, 2, 4.");
    expect((await versions.rollback()).number).toBe(2);
  });

  it("stays on the live version if another is damaged, or cannot be saved", async () => {
    const { versions, folder, publish } = await learner();
    await publish();
    appendFileSync(join(versions.list()[0].path, "adapter_model.safetensors"), "x");
    await expect(versions.rollback()).rejects.toThrow(/version 0, .* missing or have changed/);
    const request = { body: {}, query: new URLSearchParams(), params: {}, headers: {} };
    const pathless = expect.not.stringContaining(folder);
    await expect(versions.routes[1].answer(request)).rejects.toMatchObject({
      status: 500,
      code: "version_damaged",
      message: pathless,
    });
    const save = () => Promise.reject(new Error("The disk is full."));
    await expect(versions.stage({ save, weightVersion: 1, rollbacks: 0 })).rejects.toThrow("full");
    expect([versions.live.number, versions.rollbacks, foldersIn(folder).length]).toEqual([1, 0, 2]);
  });

  it("keeps a candidate's weights if a commit that seemed to fail has made it live on disk", async () => {
    const { versions, folder, stage } = await learner();
    const candidate = await stage();
    const path = join(folder, "versions.json");
    const catalog = JSON.parse(readFileSync(path, "utf8"));
    const listed = [...catalog.versions, { ...catalog.versions[0], number: 1 }];
    writeFileSync(path, JSON.stringify({ ...catalog, live: 1, versions: listed }));
    await versions.discard(candidate);
    expect(foldersIn(folder)).toEqual(["version-000000", "version-000001"]);
  });

  it("lists and rolls back over its routes, and refuses bad requests by name", async () => {
    const { versions, publish } = await learner();
    const { fingerprint } = await publish();
    const [list, rollback] = versions.routes.map(
      (route) =>
        async (body = {}, query = "") =>
          route.answer({ body, query: new URLSearchParams(query), params: {}, headers: {} }),
    );
    const live = { version: 1, status: "live", system_fingerprint: fingerprint, gate: { live_reward: 0.5 } };
    expect(await list()).toMatchObject({ object: "list", data: [{ version: 0, gate: null }, live] });
    await expect(rollback({ version: 7 })).rejects.toMatchObject({ status: 404, param: "version" });
    await expect(rollback({ version: "0" })).rejects.toMatchObject({ status: 400, param: "version" });
    await expect(rollback({ to: 0 })).rejects.toMatchObject({ status: 400, param: "to" });
    await expect(rollback({}, "version=1")).rejects.toMatchObject({ status: 400 });
    expect(await rollback()).toMatchObject({ version: 0, status: "live" });
    await expect(rollback()).rejects.toMatchObject({ status: 400 });
    await rollback({ version: 1 });
    expect(await rollback({ version: 1 })).toMatchObject(live);
    expect(versions.rollbacks).toBe(2);
  });
});

describe("a folder of versions", () => {
  it("tells a client that the disk failed a rollback, and not where the files are", async () => {
    const { versions, publish } = await learner();
    await publish();
    await interceptFiles("write", () => Promise.reject(systemError("ENOSPC")));
    const request = { body: {}, query: new URLSearchParams(), params: {}, headers: {} };
    await expect(versions.routes[1].answer(request)).rejects.toMatchObject({
      status: 500,
      message: "The store of versions failed (ENOSPC).",
    });
    expect([versions.live.number, versions.rollbacks]).toEqual([1, 0]);
  });

  it("comes back on the live one from a copy made during a gate, as a kill leaves it", async () => {
    const { versions, folder, stage, publish } = await learner();
    await publish();
    await publish();
    const { fingerprint } = await versions.rollback();
    await stage();
    const copy = userFolder()("copy");
    cpSync(folder, copy, { recursive: true });

    const again = await learner({ folder: copy });
    expect(again.versions.live).toMatchObject({ number: 1, fingerprint, state: { cursor: 1 } });
    expect([again.versions.rollbacks, existsSync(join(copy, "version-000003"))]).toEqual([1, false]);
    const served = await logprobsOf(versions.lease().model);
    expect(await logprobsOf(again.versions.lease().model)).toEqual(served);
    await again.trainer.restoreCheckpoint(again.versions.live.path);
    expect(await logprobsOf(again.trainer.model)).toEqual(served);
  });

  it("holds adapters that load as models, and is tied to the model that it started from", async () => {
    const { trainer, versions, folder, publish } = await learner();
    const { path } = await publish();
    const adapted = await tinyTrainer({ modelPath: path });
    expect(await adapted.logprobs([SOME_IDS])).toEqual(await trainer.logprobs([SOME_IDS]));
    await expect(VersionStore.open(folder)).rejects.toThrow(`in use by process ${process.pid}`);
    await versions.close();

    const merged = userFolder()("merged");
    await trainer.save(merged, { merged: true });
    await expect(learner({ folder, modelPath: merged })).rejects.toThrow(
      /from tiny, and .* has other weights/,
    );
    await expect(learner({ folder, modelPath: path })).rejects.toThrow("from tiny with no adapter");
    await expect(learner({ folder, loraRank: 4 })).rejects.toThrow(/--lora-rank 2, .* --lora-rank 4/);
  });

  it("removes nothing if its catalog is newer, damaged or missing", async () => {
    const { versions, folder, publish } = await learner();
    await publish();
    await versions.close();
    const path = join(folder, "versions.json");
    const catalog = JSON.parse(readFileSync(path, "utf8"));
    const changes = { "newer Espalier": { formatVersion: 2 }, damaged: { live: 9 } };
    for (const [message, change] of Object.entries(changes)) {
      writeFileSync(path, JSON.stringify({ ...catalog, ...change }));
      await expect(VersionStore.open(folder)).rejects.toThrow(message);
    }
    rmSync(path);
    await expect(VersionStore.open(folder)).rejects.toThrow("no versions.json");
    expect(readdirSync(folder)).toEqual(["version-000000", "version-000001"]);
  });
});

describe("espalier versions", () => {
  it("lists and rolls back a running server, and then a stopped one", async () => {
    const record = userFolder();
    const { versions, folder, publish } = await learner({ folder: record("learning/versions") });
    await publish();
    await publish();
    const run = (config = {}) => runCommand(definition, { folder: record(), ...config });
    expect((await run()).text).toMatch(/^2 +live +fp_v2_\w+ +2 +1\.000 +0\.500 .*running on version 2/ms);
    expect((await run({ rollback: true })).value).toMatchObject({ serving: true, live: 1, previous: 2 });
    expect(versions.lease().fingerprint).toMatch(/^fp_v1_/);
    expect((await run({ to: 5 })).error).toMatchObject({ name: "InputError" });
    rmSync(join(folder, "version-000000"), { recursive: true });
    expect(String((await run({ to: 0 })).error)).toMatch(/^InputError: The weights of version 0/);

    await versions.close();
    expect((await run({ to: 2 })).text).toContain("Left version 1. The server will start on version 2");
    expect((await learner({ folder })).versions).toMatchObject({ live: { number: 2 }, rollbacks: 2 });
    expect(String((await run({ folder: record("none") })).error)).toContain("holds no versions");
  });
});
