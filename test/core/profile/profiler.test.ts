import { formatProfile, grpoLoss, type Message, type ProfileEntry } from "espalier-rl";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { Profiler } from "../../../packages/core/src/profile/profiler.js";
import { alternatingBatch, tinyTrainer } from "../../support/tiny-trainer.js";

const PROMPT = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
const SAMPLING = { maxNewTokens: 5, ignoreEos: true };

function find(entries: readonly ProfileEntry[], name: string, ...path: string[]): ProfileEntry | undefined {
  const entry = entries.find((each) => each.name === name);
  return path.length === 0 ? entry : find(entry?.parts ?? [], path[0], ...path.slice(1));
}

async function oneStep(profile: boolean) {
  const trainer = await tinyTrainer({ profile });
  const rollouts = await trainer.rolloutBatch([PROMPT], { nSamples: 1, sampling: SAMPLING });
  const { trainSeconds, ...stats } = await trainer.train(alternatingBatch(rollouts), grpoLoss());
  return { trainer, stats };
}

test("a profile counts each phase's tokens and ops, with the head's matmul apart", async () => {
  const { trainer, stats } = await oneStep(true);
  const profile = await trainer.takeProfile();
  const { phases } = profile;
  // The last token is drawn, and never run.
  expect(profile).toMatchObject({ prefilledTokens: 10, decodedTokens: 4 });
  expect(find(phases, "rollout", "decode", "Linear (head)")?.calls).toBe(4);
  expect(find(phases, "rollout", "decode", "Attention")?.calls).toBe(2 * 4);
  expect(find(phases, "training", "forward+backward")?.tokens).toBe(stats.computedTokens);
  expect(find(phases, "training", "forward+backward", "LinearBackward (head)")?.calls).toBe(1);
  expect(find(phases, "training", "optimizer")?.calls).toBe(1);
  expect(profile.engineSeconds).toBeGreaterThan(0);
  expect(profile.engineSeconds).toBeLessThan(profile.seconds);
  expect(await trainer.takeProfile()).toMatchObject({ engineSeconds: 0, phases: [{ name: "other" }] });
});

test("profiling changes no result, and must be asked for", async () => {
  const [plain, profiled] = [await oneStep(false), await oneStep(true)];
  expect(profiled.stats).toEqual(plain.stats);
  expect(await profiled.trainer.logprobs([PROMPT])).toEqual(await plain.trainer.logprobs([PROMPT]));
  await expect(plain.trainer.takeProfile()).rejects.toThrow("profile: true");
});

test("a backend without an op profile gets phases, where calls that overlap count once", async () => {
  let now = 0;
  const profiler = new Profiler(() => now);
  const pause = () => new Promise<void>((resolve) => setImmediate(resolve));
  await profiler.time("rollout", async () => {
    const calls = [profiler.time("sampling", pause), profiler.time("sampling", pause)];
    now += 3000;
    await Promise.all(calls);
    now += 500;
  });
  now += 500;
  const profile = await profiler.take([{}]);
  expect(formatProfile(profile).split("\n")).toEqual([
    "Profile: 4.000 s, 75.0% in the engine",
    "              seconds    share    calls   tokens",
    "  rollout       3.500    87.5%",
    "    sampling    3.000    75.0%        2",
    "    other       0.500    12.5%",
    "  other         0.500    12.5%",
  ]);
});

test("each turn of a 50-turn conversation prefills only its new tokens", async () => {
  const trainer = await tinyTrainer({ profile: true });
  const { baseURL, apiKey, model } = await trainer.rolloutSession({ sampling: { maxNewTokens: 3 } });
  const client = new OpenAI({ baseURL, apiKey });
  const messages: Message[] = [];
  let before = 0;
  for (let turn = 1; turn <= 50; turn++) {
    messages.push({ role: "user", content: `Turn ${turn}` });
    const { choices } = await client.chat.completions.create({ model, messages });
    const { length } = trainer.getTokenizer().encodeChat(messages);
    const { prefilledTokens } = await trainer.takeProfile();
    expect(prefilledTokens).toBeGreaterThan(0);
    expect(prefilledTokens).toBeLessThanOrEqual(length - before);
    before = length;
    messages.push(choices[0].message);
  }
});
