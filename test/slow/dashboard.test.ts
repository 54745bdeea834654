import { appendFileSync, writeFileSync } from "node:fs";
import type { Page } from "playwright-core";
import { describe, expect, it } from "vitest";
import { openDashboard } from "../support/browser.js";
import { espalier, printed } from "../support/cli.js";
import { loggedRun, metricsLine, metricsLines } from "../support/logged-runs.js";
import { userFolder } from "../support/user-folder.js";

const MARKUP = "<img src=x onerror=alert(1)>";

const eventually = <T>(read: () => T | Promise<T>) => expect.poll(read, { timeout: 20_000 });
const chart = (page: Page, metric: string) => page.locator(`[data-metric="${metric}"]`);
const valuesOf = (page: Page, metric: string) =>
  chart(page, metric).locator(".chart-values > span").allTextContents();
const hashOf = (page: Page) => decodeURIComponent(new URL(page.url()).hash);

/** Two runs with evals, of which `b` is the shorter and the newer, and one that is damaged. */
function someRuns() {
  const path = userFolder({ "broken/run.json": "{" });
  const evals = (step: number) =>
    step % 20 ? {} : { evals: { validation: { reward: step / 200, interval: [0, step / 100] } } };
  const best = { step: 80, metric: "evals/validation/reward", value: 0.4 };
  loggedRun(path("a"), metricsLines(1, 100, evals), { best, options: { learningRate: 1e-6, seed: 0 } });
  loggedRun(path("b"), metricsLines(1, 60, evals), {
    state: "stopped",
    startedAt: "2030-01-02T00:00:00.000Z",
    options: { learningRate: 2e-6, seed: 0 },
  });
  return path;
}

/** How many pixels of a chart have just this colour. */
function pixelsOf(page: Page, metric: string, colour: number[]): Promise<number> {
  return page.evaluate(`{
    const canvas = document.querySelector('[data-metric="${metric}"] canvas');
    const data = canvas?.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    data.filter((_, at) => at % 4 === 0 && data.slice(at, at + 4).join() === "${colour},255").length;
  }`);
}

describe("the dashboard in Chromium", () => {
  it("filters and sorts the runs, keeps that in the URL, and compares those that are ticked", async () => {
    const { page } = await openDashboard(someRuns()());
    const names = () => page.locator("tbody th > :first-child").allTextContents();
    await page.getByText("run.json is damaged").waitFor();
    await page.getByRole("button", { name: "Reward" }).click();
    await eventually(names).toEqual(["a", "b", "broken"]);
    await page.keyboard.press("/");
    await page.keyboard.type("stopped");
    await eventually(() => hashOf(page)).toBe("#/runs?sort=-reward&q=stopped");
    await page.reload();
    await eventually(names).toEqual(["b"]);

    await page.getByRole("searchbox").fill("");
    await page.getByLabel("Compare a").check();
    await page.getByLabel("Compare b", { exact: true }).check();
    await page.getByRole("link", { name: "Compare 2 runs" }).click();
    await page.getByText("Options that differ").click();
    await eventually(() => page.locator(".options tbody :is(th, td)").allTextContents()).toEqual([
      "--lr",
      "1e-6",
      "2e-6",
    ]);
    await eventually(() => pixelsOf(page, "reward", [0, 114, 178])).toBeGreaterThan(10);
    await eventually(() => pixelsOf(page, "reward", [213, 94, 0])).toBeGreaterThan(10);
    await page.getByRole("button", { name: "Dark" }).click();
    await eventually(() => pixelsOf(page, "reward", [86, 180, 233])).toBeGreaterThan(10);
    expect(await pixelsOf(page, "reward", [0, 114, 178])).toBe(0);
  });

  it("sorts the best eval first, which for a loss is the lowest", async () => {
    const path = userFolder();
    for (const [name, value] of Object.entries({ high: 3, low: 1, middle: 2 })) {
      loggedRun(path(name), metricsLines(1, 2), { best: { step: 1, metric: "valLoss", value, mode: "min" } });
    }
    const { page } = await openDashboard(path());
    await page.getByRole("button", { name: "Best eval" }).click();
    const names = () => page.locator("tbody th > :first-child").allTextContents();
    await eventually(names).toEqual(["low", "middle", "high"]);
  });

  it("reads a chart, zooms and opens a step's episodes by keyboard alone", async () => {
    const { page } = await openDashboard(someRuns()(), "#/curves?run=a&run=b&smooth=0");
    await chart(page, "reward").locator("canvas").waitFor();
    const press = async (...keys: string[]) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    while ((await chart(page, "reward").locator(".chart-area:focus").count()) === 0) await press("Tab");
    await eventually(() => valuesOf(page, "reward")).toEqual(["a: 1", "b: –"]);
    await press("Home", "Shift+ArrowRight", "ArrowRight", "ArrowRight", "ArrowDown");
    await page.getByText("Step 8. a: 0.08. b (chosen): 0.08").waitFor();
    await eventually(() => valuesOf(page, "loss")).toEqual(["a: 0.125", "b: 0.125"]);
    await press("+");
    await page.getByText("Steps 4 to 54").waitFor();
    await press("Enter");
    await eventually(() => hashOf(page)).toBe("#/episodes?run=b&step=8");
    await page.goBack();
    await page.getByText("Steps 4 to 54").waitFor();
  });

  it("zooms by dragging, and leads from an eval's point to its episodes", async () => {
    const { page } = await openDashboard(someRuns()(), "#/curves?run=a");
    const plot = chart(page, "evals/validation/reward").locator(".u-over");
    await eventually(() => pixelsOf(page, "evals/validation/reward", [0, 114, 178])).toBeGreaterThan(10);
    const { x = 0, y = 0, width = 0 } = (await plot.boundingBox()) ?? {};
    await page.mouse.move(x + width * 0.5, y + 50);
    await page.mouse.down();
    await page.mouse.move(x + width * 0.9, y + 50, { steps: 3 });
    await page.mouse.up();
    await eventually(() => hashOf(page)).toBe("#/curves?run=a&from=50&to=90");
    await page.getByText("Steps 50 to 90").waitFor();
    expect(await page.locator(".chart-tip.pinned").count()).toBe(0);
    // A hand is seldom still during a click.
    await page.mouse.move(x + width * 0.8, y + 50);
    await page.mouse.down();
    await page.mouse.move(x + width * 0.8 + 2, y + 51);
    await page.mouse.up();
    await page.getByText("95%: 0 to 0.8 · best checkpoint").waitFor();
    await page.locator(".chart-tip").getByRole("link").click();
    await eventually(() => hashOf(page)).toBe("#/episodes?run=a&set=validation&step=80");
  });

  it("follows a run from before it starts, through a torn line and a resume", async () => {
    const path = userFolder();
    const { page } = await openDashboard(path(), "#/curves?smooth=0");
    await page.getByText("No runs yet").waitFor();
    const log = loggedRun(path("live"), metricsLines(1, 5) + metricsLine(6).slice(0, 30), { totalSteps: 9 });
    await eventually(() => valuesOf(page, "reward")).toEqual(["live: 0.05"]);

    const news = page.waitForResponse(async (response) => {
      return response.url().includes("/metrics") && (await response.json()).columns.length > 0;
    });
    appendFileSync(log, metricsLine(6).slice(30));
    expect((await (await news).json()).columns[0].steps).toEqual([6]);
    await eventually(() => valuesOf(page, "reward")).toEqual(["live: 0.06"]);

    writeFileSync(log, metricsLines(1, 3) + metricsLine(4, { reward: 7 }));
    await eventually(() => valuesOf(page, "reward")).toEqual(["live: 7"]);
  });

  it("shows names and errors as text, and fits a phone", async () => {
    const path = userFolder();
    const lines = `garbage\n${metricsLines(1, 3, () => ({ rewards: { [MARKUP.repeat(4)]: 1 } }))}`;
    const options = { description: MARKUP, modelPath: MARKUP };
    loggedRun(path(MARKUP), lines, { state: "failed", error: `It broke: ${MARKUP}`, options });
    const { page } = await openDashboard(path(), "", { viewport: { width: 360, height: 700 } });
    const check = async () => {
      await page.getByText(`It broke: ${MARKUP}`).waitFor();
      expect(await page.locator("main img").count()).toBe(0);
      expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(360);
    };
    await check();
    await page.getByRole("link", { name: MARKUP }).click();
    await page.getByRole("heading", { name: MARKUP.repeat(4) }).waitFor();
    await page.getByText("leave out 1 damaged line").waitFor();
    await check();
  });

  it("is served by espalier ui until Ctrl-C", async () => {
    const child = espalier("ui --port 0 --json", { cwd: someRuns()() });
    const [url] = await printed(child.stdout, /http:[^"]+/);
    expect(await (await fetch(`${url}/page/main.js`)).text()).toContain("render");
    child.kill("SIGINT");
    expect((await child).exitCode).toBe(130);
  });
});
