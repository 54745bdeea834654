import { setTimeout } from "node:timers/promises";
import { queryObjects } from "node:v8";
import { type AgentContext, agent, ChatAgent, type Task, tool } from "espalier-rl";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { playScript, type Script, written } from "../support/scripted-episodes.js";
import { PLAY } from "../support/scripted-proxy.js";

const finished: string[] = [];
let secondHasRun = () => {};

/** The first call ends only once the second has, so they must run together. */
@tool("meet", { description: "Meets", parameters: z.object({ as: z.enum(["first", "second", "alone"]) }) })
export class Meet {
  async call({ as }: { as: string }) {
    if (as === "first") await new Promise<void>((resolve) => (secondHasRun = resolve));
    if (as === "second") setImmediate(() => secondHasRun());
    finished.push(as);
    return as;
  }
}

@tool("ping", { description: "Pings", parameters: z.object({ n: z.literal([1, 2]) }) })
export class Ping {
  call() {
    return "pong";
  }
}

@agent("terse")
export class Terse extends ChatAgent {
  protected override request(turn: number, task: Task, ctx: AgentContext) {
    return { ...super.request(turn, task, ctx), max_tokens: 1 };
  }
}

const SUM = written("calculator", { expression: "6*7" });

function chat(settings: Record<string, unknown>, script: Script, tools = ["calculator"]) {
  return playScript({ agent: "chat", options: { chat: settings }, task: { tools }, ...script });
}

describe("the chat agent", () => {
  it("shows the model a result, and ends at a reply with no call", async () => {
    const { episode, warnings } = await chat({ maxTurns: 5 }, { replies: [SUM, "It is 42"] });
    expect(episode.messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "assistant"]);
    expect(episode.messages[2].content).toBe("42");
    expect(episode.text).toBe("It is 42");
    expect(warnings).toEqual([]);
  });

  it("runs a reply's calls together, and answers them in order", async () => {
    const calls = written("meet", { as: "first" }) + written("meet", { as: "second" });
    const { episode } = await chat({ maxTurns: 2 }, { replies: [calls, "ok"] }, ["meet"]);
    expect(finished.splice(0)).toEqual(["second", "first"]);
    expect(episode.messages.slice(2, 4).map(({ content }) => content)).toEqual(["first", "second"]);
  });

  it("runs the last turn's calls, and warns if that is the only turn", async () => {
    const { episode, warnings } = await chat({}, { replies: [written("meet", { as: "alone" })] }, ["meet"]);
    expect(finished.splice(0)).toEqual(["alone"]);
    expect(episode.turns).toHaveLength(1);
    expect(warnings).toEqual([expect.stringContaining("--max-turns")]);
  });

  it("takes every turn under the max_turns policy", async () => {
    const settings = { maxTurns: 3, terminationPolicy: "max_turns" };
    const { episode } = await chat(settings, { replies: ["a", SUM, "b"] });
    expect(episode.messages.map(({ content }) => content)).toEqual(["Go", "a", "Continue.", null, "42", "b"]);
  });

  it.each([
    ["last_tool", [true, false]],
    ["max_turns", [true, true, false]],
  ])("lets a required call give way to an answer, under %s", async (terminationPolicy, calls) => {
    const replies = calls.map((isCall) => (isCall ? undefined : "done"));
    const settings = { maxTurns: 3, toolChoice: "required", terminationPolicy };
    const { episode, requests } = await chat(settings, { replies }, ["ping"]);
    expect(requests.map(({ constraint }) => constraint !== undefined)).toEqual(calls);
    expect(episode.toolUses.map(({ failed }) => failed)).toEqual(calls.slice(1).map(() => false));
    expect(episode.text).toBe("done");
  });

  it.each([
    ["is not JSON", "<tool_call>calculator(1)</tool_call>", /could not be read/],
    ["is never closed", "<tool_call>{oops", /could not be read/],
    ["has broken arguments", '<tool_call>{"name": "calculator", "arguments": {"e}</tool_call>', /JSON/],
    ["names an unknown tool", written("abacus", {}), /abacus/],
    ["makes the tool throw", written("calculator", { expression: "1/0" }), /Division by zero/],
  ])("answers a call that %s with an error, and goes on", async (_, reply, error) => {
    const { episode } = await chat({ maxTurns: 3 }, { replies: [reply, "sorry"] });
    expect(episode.messages[2].content).toMatch(error);
    expect(episode.text).toBe("sorry");
  });

  it("runs no half of a call that the token limit cut", async () => {
    const { episode } = await chat({ maxTurns: 3 }, { replies: [SUM], sampling: { maxNewTokens: 12 } });
    expect(episode).toMatchObject({ hitTokenLimit: true, failed: false, toolUses: [], text: "" });
  });

  it("ends as truncated when a result outgrows the context", async () => {
    const huge = written("calculator", { expression: "9^999" });
    const { requests } = await chat({}, { replies: [huge] });
    const limits = { maxContextLength: requests[0].prompt.length + 200 };
    const { episode } = await chat({ maxTurns: 3 }, { replies: [huge], limits });
    expect(episode).toMatchObject({ truncated: true, failed: false, turns: [{}] });
  });

  it("passes the reasoning back, and keeps it out of the text", async () => {
    const replies = [`<think>use it</think>${SUM}`, "<think>easy</think>42"];
    const { episode } = await chat({ maxTurns: 2 }, { replies, vocabulary: "qwen3" });
    expect(episode.messages[1]).toMatchObject({ reasoning_content: "use it" });
    expect(episode.text).toBe("42");
  });

  it("offers the tools that a row only describes, and ends at their call", async () => {
    const script = { task: { toolDefinitions: [PLAY], tools: [] } };
    const { episode } = await chat({ maxTurns: 3, toolChoice: "required" }, script);
    expect(episode.messages).toMatchObject([{}, { tool_calls: [{ function: { name: "play" } }] }]);
  });

  it("leaves no request's signal in memory", async () => {
    const aliveAfter = async (maxTurns: number) => {
      const { requests } = await chat({ maxTurns }, { replies: Array(maxTurns).fill(SUM) });
      expect(requests).toHaveLength(maxTurns);
      // The first collection only schedules the finalizers of `fetch`.
      queryObjects(AbortController, { format: "count" });
      await setTimeout(50);
      return queryObjects(AbortController, { format: "count" });
    };
    const before = await aliveAfter(1);
    expect((await aliveAfter(12)) - before).toBeLessThan(6);
  });

  it("can be extended", async () => {
    const { requests } = await playScript({ agent: "terse", replies: ["a long reply"] });
    expect(requests.map(({ maxNewTokens }) => maxNewTokens)).toEqual([1]);
  });
});
