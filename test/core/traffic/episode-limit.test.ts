import { serve } from "espalier-rl";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { userFolder } from "../../support/user-folder.js";

test("recordMaxResponses sets how many responses an episode holds, and needs record", async () => {
  const config = { modelPath: "tiny", port: 0, threads: 1, recordMaxResponses: 2 };
  await expect(serve(config)).rejects.toThrow(/recordMaxResponses needs record/);
  const server = await serve({ ...config, record: userFolder()("traffic") }, { onWarning: () => {} });
  onTestFinished(() => server.close());
  const client = new OpenAI({ baseURL: server.baseURL, apiKey: "none", maxRetries: 0 });
  const ask = () =>
    client.chat.completions.create(
      { model: "tiny", messages: [{ role: "user", content: "Hi" }], max_tokens: 1 },
      { headers: { "x-episode-id": "game" } },
    );
  const [, second, third] = [await ask(), await ask(), await ask()];
  const reward = ({ id }) => client.post("/feedback", { body: { id, reward: 1 } });
  await reward(second);
  await expect(reward(third)).rejects.toThrow(/at most 2 responses.*--record-max-responses/);
});
