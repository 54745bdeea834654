// The fixture is what `serve --learn` left on `tiny` in the first release: three promotions, a rollback, one
// more step, and one rated episode that waits. Every later release must go on from it, so it is never remade.
import { cpSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type ServeConfig, serve } from "espalier-rl";
import { expect, it } from "vitest";
import { manageVersions } from "../../packages/core/src/learning/versions/manage.js";
import { learningServer, until } from "../support/learning-server.js";
import { fixturePath } from "../support/model-fixtures.js";
import { readLines } from "../support/small-run.js";
import { userFolder } from "../support/user-folder.js";

const FINGERPRINTS = ["fp_v0_2f4013bca1", "fp_v1_5e5214eb3f", "fp_v2_54d64f804b", "fp_v3_b596ef1110"];

function storedServer() {
  const path = userFolder({ "gate.jsonl": '{"prompt": "X", "answer": "1"}\n' });
  cpSync(fixturePath("learning-format-1"), path("traffic"), { recursive: true });
  const config = {
    ...{ modelPath: "tiny", dtype: "float32", threads: 1, port: 0, maxNewTokens: 2 },
    ...{ record: path("traffic"), learn: true, learnShare: 1, loraRank: 1, batchSize: 2 },
    ...{ evalPath: path("gate.jsonl"), reward: ["exact-match"] },
  } satisfies ServeConfig;
  return { config, learning: (name = "") => join(path("traffic/learning"), name) };
}

it("a server of format 1 comes back on its live version, learns on, and can roll to each stored one", async () => {
  const { config, learning } = storedServer();
  const gate = { reward: 0, liveReward: 0, episodes: 2, lost: 0 };
  expect(await manageVersions({ folder: config.record })).toMatchObject({
    model: "tiny",
    live: 2,
    versions: ["stored", "pruned", "live", "stored"].map((status, number) => ({
      ...{ number, status, fingerprint: FINGERPRINTS[number], weightVersion: number },
      ...(number > 0 && { parent: number - 1, episodes: 2 * number, gate }),
    })),
  });

  const { openai, warnings } = await learningServer(config);
  const scored = await openai.completions.create({
    ...{ model: "tiny", prompt: [5, 40, 41, 70], echo: true, logprobs: 0, max_tokens: 0 },
  });
  expect(scored.system_fingerprint).toBe(FINGERPRINTS[2]);
  const logprobs = [-5.406516, -5.270236, -6.365816].map((logprob) => expect.closeTo(logprob, 3));
  expect(scored.choices[0].logprobs?.token_logprobs).toEqual([null, ...logprobs]);

  const messages = [{ role: "user" as const, content: "X" }];
  const { id } = await openai.chat.completions.create({ model: "tiny", messages, seed: 100 });
  await openai.post("/feedback", { body: { id, reward: 1 } });
  await until(() => readFileSync(learning("metrics.jsonl"), "utf8").split("\n").length > 5);
  // The candidate had one step more than the live version, and its baseline held a 0 and a 1.
  expect(readLines(learning("metrics.jsonl")).slice(4)).toMatchObject([
    { step: 5, weightVersion: 4, liveVersion: 2, reward: 1, trainedEpisodes: 2, baseline: 0.75 },
  ]);

  for (const version of [3, 0]) {
    const live = await openai.post("/versions/rollback", { body: { version } });
    expect(live).toMatchObject({ status: "live", system_fingerprint: FINGERPRINTS[version] });
  }
  expect(warnings).toEqual([]);
});

it.each([
  "versions/versions.json",
  "candidate/step-000004/learner.json",
  "candidate/step-000004/checkpoint.json",
  "run.json",
])("a newer %s is refused, and nothing is changed", async (file) => {
  const { config, learning } = storedServer();
  const stored = JSON.parse(readFileSync(learning(file), "utf8"));
  expect(stored.formatVersion).toBe(1);
  writeFileSync(learning(file), JSON.stringify({ ...stored, formatVersion: 1000 }));
  const contents = () =>
    readdirSync(learning(), { recursive: true, encoding: "utf8" })
      .filter((name) => statSync(learning(name)).isFile())
      .map((name) => [name, readFileSync(learning(name), "latin1")]);
  const before = contents();
  await expect(serve(config)).rejects.toThrow(/has format version 1000, .* Upgrade/);
  expect(contents()).toEqual(before);
});
