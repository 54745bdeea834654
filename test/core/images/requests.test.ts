import { once } from "node:events";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import type { Message } from "espalier-rl";
import { describe, expect, it, onTestFinished } from "vitest";
import { toMasked } from "../../../packages/core/src/batch/scores.js";
import { turnsToSequences } from "../../../packages/core/src/batch/turn-sequences.js";
import { checkBatch } from "../../../packages/core/src/batch/validate.js";
import { withFilesInlined } from "../../../packages/core/src/proxy/hosted/request.js";
import {
  fileOf,
  IMAGE_TOKEN,
  ONE,
  OTHER,
  showing,
  UNDECODABLE,
  visionTokenizer,
} from "../../support/images.js";
import { scriptedProxy } from "../../support/scripted-proxy.js";
import { scriptedServer } from "../../support/scripted-server.js";
import { madeResponse, newStore } from "../../support/traffic-store.js";
import { userFolder } from "../../support/user-folder.js";

const tokenizer = await visionTokenizer();
const pads = (count: number) => `[${"<|image_pad|>".repeat(count)}]`;
const request = (...messages: Message[]) => ({ model: "org/model", messages, max_tokens: 4 });

/** Two turns. The second shows `again` where the first showed ONE, and then one more image. */
async function twoTurns(again: string) {
  const { client, session, say, model } = await scriptedProxy({ tokenizer });
  say("a");
  await client.chat.completions.create(request(showing(ONE)));
  await client.chat.completions.create(
    request(showing(again), { role: "assistant", content: "a" }, showing(OTHER)),
  );
  const records = session.records();
  const turns = records.map((record) => ({ train: true, records: [record] }));
  return { model, records, sequences: turnsToSequences(turns, [1, 1]) };
}

describe("an episode's request", () => {
  it("gives each image its tokens, and leaves the image token's text as text", async () => {
    const { client, model } = await scriptedProxy({ tokenizer });
    const { usage } = await client.chat.completions.create(
      request({ role: "user", content: "<|image_pad|>" }, showing(ONE, OTHER)),
    );
    const [{ prompt, images = [] }] = model.requests;
    expect(tokenizer.decode(prompt)).toContain(`user\n${pads(6)}${pads(6)}What?`);
    const first = prompt.indexOf(IMAGE_TOKEN);
    expect(prompt.filter((id) => id === IMAGE_TOKEN)).toHaveLength(12);
    expect(images.map(({ start }) => start)).toEqual([first, first + 8]);
    expect(images[0].image.digest).not.toBe(images[1].image.digest);
    expect(usage?.prompt_tokens).toBe(prompt.length);
  });

  it("draws by an image's content, whether it is a path, a data URI or a Response's input", async () => {
    const path = userFolder()("a.png");
    writeFileSync(path, fileOf(ONE));
    const { open, model } = await scriptedProxy({ tokenizer });
    for (const url of [ONE, path, OTHER]) await open().client.chat.completions.create(request(showing(url)));
    const content = [
      { type: "input_image", image_url: ONE, detail: "auto" },
      { type: "input_text", text: "What?" },
    ] as const;
    await open().client.responses.create({
      input: [{ role: "user", content: [...content] }],
      max_output_tokens: 4,
    });
    const [uri, file, other, response] = model.requests.map(({ key, prompt }) => ({ key, prompt }));
    expect([file, response]).toEqual([uri, uri]);
    expect(other.prompt).toEqual(uri.prompt);
    expect(other.key).not.toEqual(uri.key);
    expect(withFilesInlined([showing(path)])).toEqual([showing(ONE)]);
  });

  it("joins the turn before only if its images are the same", async () => {
    const { sequences, model } = await twoTurns(ONE);
    expect(sequences).toHaveLength(1);
    const trained = toMasked(structuredClone(sequences[0])).images;
    expect(JSON.stringify(trained)).toBe(JSON.stringify(model.requests[1].images));
    expect(() => checkBatch([{ ...sequences[0], images: undefined }], model)).toThrow("sampled with images");
    expect((await twoTurns(OTHER)).sequences).toHaveLength(2);
  });

  it("comes back from the traffic store with its images", async () => {
    const { records } = await twoTurns(ONE);
    const { writer, read } = await newStore();
    for (const [i, { messages, promptTokens, images }] of records.entries()) {
      await writer.record(madeResponse(`${i}`, "episode", { messages, promptTokens, images }));
    }
    const [{ responses }] = await read();
    expect(responses.map(({ choices }) => choices[0].images)).toEqual(records.map(({ images }) => images));
  });

  it("shows a tool's image through the built-in tool format", async () => {
    const template = `{% for m in messages %}{% if m.role == "user" %}{% if m.content is string %}{{ m.content }}
      {%- else %}{% for p in m.content %}{{ p.text or "[<|image_pad|>]" }}{% endfor %}{% endif %};
      {%- else %}{{ m.content }}{% endif %}{% endfor %}`;
    const taught = await visionTokenizer({}, { "chat_template.jinja": template });
    const result = (content: unknown) => ({ role: "tool", tool_call_id: "c", content }) as Message;
    const reply = { role: "assistant", content: "-" } as const;
    const ids = taught.encodeChat([
      result("a"),
      result(showing(ONE).content),
      reply,
      result("b"),
      result("c"),
    ]);
    expect(taught.decode(ids)).toBe(`a\n${pads(6)}What?;-b\nc;`);
  });

  it("counts its images against the context", async () => {
    const { client, model, session } = await scriptedProxy({ tokenizer });
    model.contextLength = tokenizer.encodeChat([showing(ONE)]).length;
    const refused = client.chat.completions.create(request(showing(ONE)));
    await expect(refused).rejects.toMatchObject({ code: "context_length_exceeded" });
    expect(session.ranOutOfContext).toBe(true);
  });
});

describe.each([
  ["the proxy", scriptedProxy],
  ["the server", scriptedServer],
])("%s", (_, start) => {
  it("refuses what it cannot show, before it samples", async () => {
    const { client, model } = await start({ tokenizer });
    const cases: [object, RegExp][] = [
      [showing(ONE, UNDECODABLE), /400 messages\[0\].content\[1\]: .*JPEG file that is corrupt/],
      [{ ...showing(ONE), role: "system" }, /400 .*shows 0 images, but the messages have 1/],
      [{ ...showing(ONE), role: "assistant" }, /400 .*cannot hold an image/],
    ];
    for (const [message, error] of cases) {
      await expect(
        client.chat.completions.create({ ...request(message as Message), stream: true }),
      ).rejects.toThrow(error);
    }
    expect(model.requests).toEqual([]);
  });

  it("names a bad image by its place in a Response's input", async () => {
    const { client } = await start({ tokenizer });
    const parts = (url: string) =>
      [ONE, url].map((image_url) => ({ type: "input_image", image_url, detail: "auto" }) as const);
    const ask = (shown: string, returned: string) =>
      client.responses.create({
        instructions: "Look.",
        input: [
          { role: "user", content: parts(shown) },
          { type: "function_call", call_id: "c", name: "look", arguments: "{}" },
          { type: "function_call_output", call_id: "c", output: parts(returned) },
        ],
      });
    await expect(ask(UNDECODABLE, ONE)).rejects.toThrow("400 input[0].content[1]: The image is a JPEG");
    await expect(ask(ONE, UNDECODABLE)).rejects.toThrow("400 input[2].output[1]: The image is a JPEG");
  });

  it("says that a text model reads no images", async () => {
    const { client } = await start();
    await expect(client.chat.completions.create(request(showing(ONE)))).rejects.toThrow(
      /400 .*reads only text/,
    );
  });
});

describe("a client of the server", () => {
  async function places() {
    const path = userFolder();
    mkdirSync(path("open"));
    for (const file of ["open/a.png", "open-not.png"]) writeFileSync(path(file), fileOf(ONE));
    symlinkSync(path("open-not.png"), path("open/link.png"));
    const asked: unknown[] = [];
    const host = createServer(({ url }, response) => {
      asked.push(url);
      if (url === "/moved") response.writeHead(302, { location: "/a.png" }).end();
      else if (url !== "/silent") response.end(fileOf(ONE));
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void host.close().closeAllConnections());
    await once(host, "listening");
    return { path, asked, host: `127.0.0.1:${(host.address() as AddressInfo).port}` };
  }

  it("has no URL fetched and no path read by default", async () => {
    const { path, asked, host } = await places();
    const { client } = await scriptedServer({ tokenizer });
    const ask = (url: string) => client.chat.completions.create(request(showing(url)));
    await expect(ask(`http://${host}/a.png`)).rejects.toThrow("--allow-image-host");
    for (const url of [path("open/a.png"), `file://${path("open/a.png")}`, path("absent.png")]) {
      await expect(ask(url)).rejects.toThrow("--allow-image-folder");
      const part = { type: "input_image", image_url: url, detail: "auto" } as const;
      const input = [{ type: "function_call_output" as const, call_id: "c", output: [part] }];
      await expect(client.responses.create({ model: "org/model", input })).rejects.toThrow(
        "--allow-image-folder",
      );
    }
    expect(asked).toEqual([]);
  });

  it("reaches what was allowed, and nothing beside it", async () => {
    const { path, asked, host } = await places();
    const { client, model } = await scriptedServer({
      tokenizer: await visionTokenizer({ maxImageBytes: fileOf(ONE).length }),
      allowedImageHosts: [host],
      allowedImageFolders: [path("open")],
    });
    const ask = (...urls: string[]) => client.chat.completions.create(request(showing(...urls)));
    for (const url of [ONE, "a.png", path("open/a.png"), `http://${host}/a.png`]) await ask(url);
    expect(new Set(model.requests.map(({ images }) => images?.[0].image.digest)).size).toBe(1);
    for (const url of ["../open-not.png", path("open-not.png"), "link.png", "."]) {
      await expect(ask(url)).rejects.toThrow("--allow-image-folder");
    }
    await expect(ask(`http://${host}/moved`)).rejects.toThrow("status 302");
    expect(asked).toEqual(["/a.png", "/moved"]);
    await expect(ask("a.png", `http://${host}/a.png`)).rejects.toThrow("--max-image-bytes");
  });

  it("does not wait long for a host", async () => {
    const { host } = await places();
    const { client } = await scriptedServer({
      tokenizer,
      allowedImageHosts: [host],
      maxPrepareSeconds: 0.05,
    });
    const asked = client.chat.completions.create(request(showing(`http://${host}/silent`)));
    await expect(asked).rejects.toThrow("--max-prepare-seconds");
  });
});
