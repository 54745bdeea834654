import { symlinkSync } from "node:fs";
import * as espalier from "espalier-rl";
import { type Episode, InputError, Registry } from "espalier-rl";
import ts from "typescript";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { userFolder } from "../../support/user-folder.js";

const rewardFile = (name: string, value = "1") => `import { reward } from "espalier-rl";
@reward("${name}")
export class R { score() { return ${value}; } }`;

async function score(registry: Registry, name: string) {
  return (await registry.resolve("reward", name)).score?.({} as Episode, {} as never);
}

describe("a user's file", () => {
  it.each(["ts", "mts", "js", "mjs"])(
    "loads as .%s with no node_modules, into one registry only",
    async (type) => {
      const at = userFolder({ [`r.${type}`]: rewardFile("mine", "4") });
      const [one, two, three] = [new Registry(), new Registry(), new Registry()];
      await Promise.all([one.loadFile(at(`r.${type}`)), two.loadFile(at(`r.${type}`))]);
      expect([await score(one, "mine"), await score(two, "mine")]).toEqual([4, 4]);
      expect(three.has("reward", "mine")).toBe(false);
    },
  );

  it("may use the bundled libraries, sibling files, import.meta, top-level await and injection", async () => {
    const at = userFolder({
      "store.ts": `import { injectable } from "tsyringe";
        @injectable() export class Store { value = 5; }`,
      "r.ts": `import "reflect-metadata";
        import OpenAI from "openai";
        import { zodResponseFormat } from "openai/helpers/zod";
        import { z } from "zod";
        import { Episode, reward } from "espalier-rl";
        import { Store } from "./store.js";
        const format = await Promise.resolve(zodResponseFormat(z.object({}), "f"));
        @reward("rich", { options: z.object({ scale: z.number() }) })
        export class Rich {
          private readonly scaled = this.store.value * this.options.scale;
          constructor(private store: Store, private options: { scale: number }) {}
          score(episode: Episode) {
            const ok = new OpenAI({ apiKey: "k" }).chat && format.type && import.meta.url.endsWith("/r.ts");
            return ok ? this.scaled : 0;
          }
        }`,
    });
    const registry = new Registry({ options: { rich: { scale: "3" } } });
    await registry.loadFile(at("r.ts"));
    expect(await score(registry, "rich")).toBe(15);
  });

  it("runs once, under any spelling and when another file imports it", async () => {
    const at = userFolder({
      "both.ts": `${rewardFile("r")}
        import { agent } from "espalier-rl";
        @agent("a") export class A { run() {} }`,
      "other.ts": `import "./both.js";\n${rewardFile("other")}`,
    });
    symlinkSync(at("both.ts"), at("link.ts"));
    const registry = new Registry();
    await registry.loadFile(at("other.ts"));
    expect(await registry.loadFile(at("both.ts"), "agent")).toMatchObject([{ name: "a" }]);
    expect(await registry.loadFile(at("link.ts"), "reward")).toMatchObject([{ name: "r" }]);
    expect(registry.implied("reward")).toEqual(["r", "other"]);
  });

  it("may default-export a function, which takes the file's name", async () => {
    const at = userFolder({ "length.ts": "export default (): number => 6;" });
    const registry = new Registry();
    await registry.loadFile(at("length.ts"), "reward");
    expect(await score(registry, "length")).toBe(6);
    await expect(registry.loadFile(at("length.ts"), "agent")).rejects.toThrow("has no agent");
  });

  it("shadows a built-in in its own registry only", async () => {
    const at = userFolder({
      "a.ts": `import { agent } from "espalier-rl"; @agent("chat") class Mine { mine = true; run() {} }`,
    });
    const registry = new Registry();
    await registry.loadFile(at("a.ts"));
    expect(await registry.create("agent", "chat")).toHaveProperty("mine");
    expect(await new Registry().create("agent", "chat")).not.toHaveProperty("mine");
  });

  it("supplies the agent when it was given for that, and otherwise ties are refused", async () => {
    const file = (name: string) =>
      `import { agent } from "espalier-rl"; @agent("${name}") class A { run() {} }`;
    const at = userFolder({ "a.ts": file("a"), "b.ts": file("b") });
    const registry = new Registry();
    expect(registry.choose("agent")).toBe("chat");
    await registry.loadFile(at("a.ts"));
    await registry.loadFile(at("b.ts"));
    expect(() => registry.choose("agent")).toThrow("a, b");
    await registry.loadFile(at("b.ts"), "agent");
    expect(registry.choose("agent")).toBe("b");
  });

  it("may not reuse another's name, and the error names both", async () => {
    const at = userFolder({ "a.ts": rewardFile("same"), "b.ts": `\n\n${rewardFile("same")}` });
    const registry = new Registry();
    await registry.loadFile(at("a.ts"));
    await expect(registry.loadFile(at("b.ts"))).rejects.toThrow(`${at("a.ts")}:2 and ${at("b.ts")}:4`);
  });

  it.each([
    ["a syntax error", "const a = 1;\n\nconst b = ;", /bad.ts:3: .*does not compile/],
    ["one in an import", 'import "./broken.js";', /broken.ts:2: .*does not compile/],
    ["a name declared twice", "type A = 1;\n\nlet a;\nlet a;", /bad.ts:4: .*already been declared/],
    ["a throw", "interface A {\n  a: 1;\n}\n\nthrow new Error('boom');", /bad.ts:5: .*boom/],
    ["a missing import", 'import "./nowhere.js";', /bad.ts.*Cannot find module '.\/nowhere.js'/],
    ["a bare decorator", rewardFile("r").replace('("r")', ""), /bad.ts:\d: @reward needs a name/],
    ["no plugin", "export const a = 1;", /bad.ts has no reward.*score function/],
  ])("is refused for %s", async (_, source, message) => {
    const at = userFolder({ "bad.ts": source, "broken.ts": "\nclass {" });
    const loading = new Registry().loadFile(at("bad.ts"), "reward");
    await expect(loading).rejects.toThrow(message);
    await expect(loading).rejects.toBeInstanceOf(InputError);
  });

  it("is refused if it is missing, is Python, or has a class without its method", async () => {
    const at = userFolder({ "r.py": "", "r.ts": rewardFile("r").replace("score", "grade") });
    const registry = new Registry();
    await expect(registry.loadFile(at("none.ts"))).rejects.toThrow("no such file");
    await expect(registry.loadFile(at("r.py"))).rejects.toThrow("must end in .ts");
    await registry.loadFile(at("r.ts"));
    await expect(score(registry, "r")).rejects.toThrow(/r.ts:2.* needs a score or scoreGroup method/);
  });
});

it("registers and injects under standard decorators", async () => {
  const source = `
    @reward("standard", { options: z.object({ n: z.number().default(2) }) })
    class Standard { constructor(private options) {} score() { return this.options.n; } }
    @reward("outer", { inject: [Standard] })
    class Outer { constructor(private inner) {} score() { return this.inner.score() + 1; } }`;
  const { outputText } = ts.transpileModule(source, { compilerOptions: { target: ts.ScriptTarget.ES2022 } });
  expect(outputText).toContain("__esDecorate");
  new Function("reward", "z", outputText)(espalier.reward, z);
  expect(await score(new Registry(), "outer")).toBe(3);
});

it("takes a CommonJS file's module.exports as its default export", async () => {
  const at = userFolder({ "old.js": "module.exports = () => 6;" });
  const registry = new Registry();
  await registry.loadFile(at("old.js"), "reward");
  expect(await score(registry, "old")).toBe(6);
});

it("lets an algorithm give its average through a getter", async () => {
  const at = userFolder({
    "a.mjs": `import { algorithm, PolicyGradient } from "espalier-rl";
      @algorithm("a")
      export class A extends PolicyGradient { get average() { return "episodes"; } }`,
  });
  const registry = new Registry();
  await registry.loadFile(at("a.mjs"));
  expect(await registry.resolve("algorithm", "a")).toHaveProperty("average", "episodes");
});

it("gives a file the same openai classes through a subpath, an import and import()", async () => {
  const at = userFolder({
    "r.ts": `import Default, { OpenAI } from "openai";
      import { APIError } from "openai/error";
      const { default: Late } = await import("openai");
      const client = new Default({ apiKey: "k" });
      const same = APIError === Default.APIError;
      export default () => Number(same && client instanceof OpenAI && Late === OpenAI);`,
  });
  const registry = new Registry();
  await registry.loadFile(at("r.ts"), "reward");
  expect(await score(registry, "r")).toBe(1);
});
