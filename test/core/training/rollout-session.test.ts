import {
  gspoLoss,
  type Message,
  type RolloutSession,
  type ToolDefinition,
  type TrainSequence,
} from "espalier-rl";
import OpenAI from "openai";
import { describe, expect, it } from "vitest";
import { tinyTrainer } from "../../support/tiny-trainer.js";

const square = { type: "integer", minimum: 1, maximum: 9 };
const parameters = {
  type: "object",
  properties: { square },
  required: ["square"],
  additionalProperties: false,
};
const tools: ToolDefinition[] = [{ type: "function", function: { name: "play", parameters } }];
const opening: Message[] = [{ role: "user", content: "Your move" }];

function clientOf({ baseURL, apiKey }: RolloutSession) {
  return new OpenAI({ baseURL, apiKey, maxRetries: 0 }).chat.completions;
}

/** Two forced tool calls, with a tool result between them. */
async function play(session: RolloutSession, toolResult = "zzzz") {
  const messages = [...opening];
  const turns = [];
  for (let move = 0; move < 2; move++) {
    const request = { model: session.model, messages, tools, tool_choice: "required" } as const;
    const response = await clientOf(session).create({ ...request, parallel_tool_calls: false });
    const { message } = response.choices[0];
    messages.push(message, {
      role: "tool",
      tool_call_id: message.tool_calls?.[0].id ?? "",
      content: toolResult,
    });
    turns.push({ response });
  }
  return turns;
}

const lossIds = (sequences: TrainSequence[]) =>
  sequences.flatMap(({ tokens, promptMask }) => tokens.filter((_, i) => !promptMask[i]));

describe("rolloutSession", () => {
  it.each(["bfloat16", "float32"] as const)(
    "has a ratio of 1 and a gap of 0 under a grammar in %s",
    async (dtype) => {
      const trainer = await tinyTrainer({ dtype });
      for (const sampling of [{}, { temperature: 0.7, topP: 0.9 }]) {
        const session = await trainer.rolloutSession({ sampling });
        const games = [await play(session), await play(session), await play(session)];
        await session.close();
        const batch = games.flatMap((turns, i) => session.toTrainSequences(turns, i - 0.5));
        expect(new Set(batch.map((sequence) => sequence.episodeId)).size).toBe(3);
        // As another model's, they are scored again and not taken as they were sampled.
        const foreign = batch.map((sequence) => ({
          ...sequence,
          sampled: { ...sequence.sampled, modelId: "" },
        }));
        await trainer.measureLoss(foreign, ({ logprobs, oldLogprobs }) => {
          expect(new Set(logprobs.sub(oldLogprobs).exp().toArray())).toEqual(new Set([1]));
          return logprobs.mean();
        });
        const stats = await trainer.train(batch, gspoLoss());
        expect(stats.logprobGap).toBe(0);
        expect(stats.gradNorm).toBeGreaterThan(0);
      }
    },
  );

  it("masks a tool result and forced text from the loss, and not from attention", async () => {
    const trainer = await tinyTrainer();
    const tokenizer = trainer.getTokenizer();
    const session = await trainer.rolloutSession();
    const sequences = session.toTrainSequences(await play(session), 1);
    expect(sequences).toHaveLength(1);
    const [{ tokens, promptMask }] = sequences;
    expect(tokenizer.decode(tokens)).toContain("zzzz");
    expect(tokenizer.decode(lossIds(sequences))).not.toMatch(/z|square/);
    expect(tokenizer.decode(lossIds(sequences)).match(/[1-9]/g)).toHaveLength(2);

    const [z, q] = tokenizer.encode("zq");
    const [original, changed] = await trainer.logprobs([tokens, tokens.map((id) => (id === z ? q : id))]);
    const [firstMove, lastMove] = [promptMask.indexOf(false), promptMask.lastIndexOf(false)];
    expect(changed[firstMove]).toBe(original[firstMove]);
    expect(changed[lastMove]).not.toBe(original[lastMove]);
  });

  it("trains a repeated turn once, skips train: false, and credits each role", async () => {
    const session = await (await tinyTrainer()).rolloutSession();
    const [first, second] = await play(session);
    const idsOf = (...turns: (typeof first & { train?: boolean })[]) =>
      lossIds(session.toTrainSequences(turns, 1));
    expect(idsOf(first, first, second)).toEqual([...idsOf(first), ...idsOf(second)]);
    expect(idsOf({ ...first, train: false }, second)).toEqual(idsOf(second));

    const turns = [
      { ...first, role: "x" },
      { ...second, role: "o" },
    ];
    const [{ advantages }] = session.toTrainSequences(turns, { x: 1, o: -1 });
    expect([...new Set(advantages)]).toEqual([0, 1, -1]);
    expect(() => session.toTrainSequences(turns, { x: 1 })).toThrow(/role "o"/);
    expect(() => session.toTrainSequences(turns, Number.NaN)).toThrow(/finite number, not NaN/);
  });

  it("trains every choice of a request with n, or only those that are kept", async () => {
    const trainer = await tinyTrainer();
    const session = await trainer.rolloutSession({ sampling: { maxNewTokens: 5 } });
    const response = await clientOf(session).create({ model: session.model, messages: opening, n: 3 });
    const all = session.toTrainSequences([{ response }], 1);
    expect(all).toHaveLength(3);
    const kept = { ...response, choices: response.choices.slice(2) };
    expect(lossIds(session.toTrainSequences([{ response: kept }], 1))).toEqual(lossIds(all.slice(2)));
    const stats = await trainer.train(all, gspoLoss());
    expect(stats).toMatchObject({ logprobGap: 0, lossTokens: response.usage?.completion_tokens });
  });

  it("gives each session new samples, and refuses another session's turn", async () => {
    const trainer = await tinyTrainer();
    const ask = async () => {
      const session = await trainer.rolloutSession({ sampling: { maxNewTokens: 5 } });
      const turns = [
        { response: await clientOf(session).create({ model: session.model, messages: opening }) },
      ];
      return { session, turns, ids: lossIds(session.toTrainSequences(turns, 1)) };
    };
    const [first, second] = [await ask(), await ask()];
    expect(first.ids).not.toEqual(second.ids);
    expect(() => first.session.toTrainSequences(second.turns, 1)).toThrow(/another episode or server/);
  });
});
