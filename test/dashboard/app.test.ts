import { execFileSync } from "node:child_process";
import { appendFileSync, rmSync, symlinkSync } from "node:fs";
import { describe, expect, it, onTestFinished } from "vitest";
import { dashboardApp } from "../../packages/dashboard/src/app.js";
import { startDashboard } from "../../packages/dashboard/src/server.js";
import type { RunList } from "../../packages/dashboard/wire/runs.js";
import { loggedRun, metricsLine, metricsLines } from "../support/logged-runs.js";
import { userFolder } from "../support/user-folder.js";

async function runsOf(app: ReturnType<typeof dashboardApp>) {
  const { runs } = (await (await app.request("/api/runs")).json()) as RunList;
  return Object.fromEntries(runs.map((run) => [run.id, run]));
}

describe("the dashboard's routes", () => {
  it("lists whole, dead and damaged runs, with the latest reward", async () => {
    const path = userFolder({ "runs/broken/run.json": "{" });
    loggedRun(path("runs/done"), metricsLines(1, 3), { options: { description: "First" } });
    const log = loggedRun(path("runs/killed"), metricsLines(1, 2), { state: "running", totalSteps: 9 });
    const app = dashboardApp(path());
    expect(await runsOf(app)).toMatchObject({
      done: { state: "finished", step: 3, reward: 0.03, model: "tiny", description: "First" },
      killed: { state: "died", step: 2, totalSteps: 9, reward: 0.02 },
      broken: { state: "unreadable", error: expect.stringMatching(/^run\.json is damaged/) },
    });
    appendFileSync(log, `${metricsLine(3)}{"step":4,"rew`);
    expect((await runsOf(app)).killed).toMatchObject({ step: 3, reward: 0.03 });
  });

  it("tells apart two runs of one name, and serves a folder that is one run", async () => {
    const path = userFolder();
    loggedRun(path("a"), metricsLines(1, 1));
    loggedRun(path("runs/a"), metricsLines(1, 2));
    expect(await runsOf(dashboardApp(path()))).toMatchObject({ a: { step: 1 }, "runs:a": { step: 2 } });
    expect(await runsOf(dashboardApp(path("runs/a")))).toMatchObject({ a: { state: "finished", step: 2 } });
  });

  it("gives the options by flag, with the model's defaults, for a run of any name", async () => {
    const path = userFolder();
    const record = {
      options: { savePath: "x", reward: ["a", "b"], tool: [], plugins: { grpo: { clipEps: 0.2 } } },
      defaults: { learningRate: 1e-6 },
    };
    loggedRun(path("50% #é?"), "", record);
    const response = await dashboardApp(path()).request(`/api/runs/${encodeURIComponent("50% #é?")}/options`);
    expect(Object.fromEntries((await response.json()) as string[][])).toEqual({
      "--lr": "1e-6",
      "--ckpt": "tiny",
      "--algo": "grpo",
      "--reward": "a, b",
      "--option grpo.clipEps": "0.2",
    });
  });

  it("does not wait on a pipe in the place of a run's file", async () => {
    const path = userFolder();
    const metrics = loggedRun(path("run"), "");
    const app = dashboardApp(path());
    await runsOf(app);
    rmSync(metrics);
    execFileSync("mkfifo", [metrics]);
    expect((await app.request("/api/runs/run/metrics")).status).toBe(403);
  });

  it("reads nothing outside the runs folder", async () => {
    const path = userFolder();
    const outside = loggedRun(path("outside"), metricsLines(1, 3));
    const inside = loggedRun(path("runs/inside"), "");
    rmSync(inside);
    symlinkSync(outside, inside);
    symlinkSync(path("outside"), path("runs/linked"));
    const app = dashboardApp(path("runs"));
    const status = async (url: string) => (await app.request(url)).status;
    expect(await status("/api/runs/..%2Foutside/metrics")).toBe(404);
    expect(await status("/api/runs/linked/metrics")).toBe(403);
    expect(await status("/api/runs/inside/metrics")).toBe(403);
    expect(await status("/page/..%2Fsrc%2Fapp.js")).toBe(404);
    for (const run of Object.values(await runsOf(app))) {
      expect(run).toMatchObject({
        state: "unreadable",
        step: 0,
        error: expect.stringContaining("link out of"),
      });
    }
  });

  it("follows a project's runs folder to another disk", async () => {
    const path = userFolder({ "project/config.yml": "" });
    loggedRun(path("disk/a"), metricsLines(1, 1));
    symlinkSync(path("disk"), path("project/runs"));
    expect((await runsOf(dashboardApp(path("project")))).a.reward).toBe(0.01);
  });

  it.each([
    ["localhost:9", 200],
    ["127.0.0.1:9", 200],
    ["[::1]:9", 200],
    ["proxy.test", 200],
    ["other.test:9", 403],
    ["localhost.other.test", 403],
    ["127.0.0.1.other.test", 403],
  ])("answers the host %s with %i", async (host, status) => {
    // The app is called in this process, so no name is looked up and nothing is sent.
    const response = await dashboardApp(userFolder()(), ["Proxy.test"]).request(`http://${host}/api/runs`);
    expect(response.status).toBe(status);
    expect(response.headers.get("Content-Security-Policy")).toMatch(/^default-src 'none'; (?!.*unsafe)/);
  });
});

describe("starting the dashboard", () => {
  it("listens on loopback, and names a port that is taken", async () => {
    const folder = userFolder()();
    const { url, isLocal, close } = await startDashboard({ folder, port: 0 });
    onTestFinished(close);
    expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/);
    expect(isLocal).toBe(true);
    await expect(startDashboard({ folder, port: Number(new URL(url).port) })).rejects.toMatchObject({
      withFlags: expect.stringMatching(/already in use.*--port/),
    });
  });

  it("refuses a folder that is not there", async () => {
    await expect(startDashboard({ folder: userFolder()("typo"), port: 0 })).rejects.toThrow(
      /typo is not a folder/,
    );
  });
});
