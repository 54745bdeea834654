import { hash } from "node:crypto";
import CRC32 from "crc-32";
import fc from "fast-check";
import sharp from "sharp";
import { describe, expect, it } from "vitest";
import { decode } from "../../../packages/core/src/images/decode.js";
import { tokenGrid } from "../../../packages/core/src/images/grid.js";
import { readHeader } from "../../../packages/core/src/images/header.js";
import { forBackend } from "../../../packages/core/src/images/pixels.js";
import {
  fileOf,
  IMAGE_FIXTURE,
  IMAGE_TOKEN,
  imageUrl,
  ONE,
  showing,
  uriOf,
  visionTokenizer,
} from "../../support/images.js";

const tokenizer = await visionTokenizer();
const imagesOf = (url: string, reader = tokenizer) => reader.encodePrompt([showing(url)]).images ?? [];

describe("pixels", () => {
  it.each(IMAGE_FIXTURE.cases)("are transformers', bit for bit: $name", async ({ url, grid, sha256 }) => {
    const [{ image }] = forBackend(imagesOf(url)) ?? [];
    expect([image.grid.rows, image.grid.columns]).toEqual(grid);
    expect(hash("sha256", new Uint8Array((await image.patches()).buffer))).toBe(sha256);
  });

  it("come in the grid that transformers chooses at Qwen3-VL's settings", () => {
    const bounds = { side: 32, minPixels: 256 ** 2, maxPixels: 4096 ** 2, maxTokens: 16384 };
    for (const [height, width, ...expected] of IMAGE_FIXTURE.sizes) {
      const { rows, columns } = tokenGrid(width, height, bounds);
      expect([32 * rows, 32 * columns], `${width}×${height}`).toEqual(expected);
    }
  });

  it("never take more tokens than the limit", () => {
    const length = fc.integer({ min: 40, max: 8000 });
    const fits = (width: number, height: number, maxTokens: number) => {
      const { rows, columns } = tokenGrid(width, height, {
        side: 32,
        minPixels: 2 ** 16,
        maxPixels: 2 ** 24,
        maxTokens,
      });
      return rows >= 1 && columns >= 1 && rows * columns <= maxTokens;
    };
    fc.assert(fc.property(length, length, fc.integer({ min: 1, max: 100 }), fits), { seed: 1, numRuns: 500 });
  });

  it("are a GIF's whole frame, even if its canvas is stated smaller", async () => {
    const patchesOf = (url: string) => forBackend(imagesOf(url))?.[0].image.patches();
    const understated = uriOf(fileOf(imageUrl("GIF")).fill(Buffer.of(4, 0), 6, 10));
    expect(await patchesOf(understated)).toEqual(await patchesOf(imageUrl("GIF")));
  });

  it.each([
    [24, 16],
    [640, 480],
    [2100, 16],
  ])("fill a GIF's canvas of %i × %i around a smaller frame", async (width, height) => {
    const frame = { width: 8, height: 6, channels: 3, background: "#c86432" } as const;
    const bytes = await sharp({ create: frame }).gif().toBuffer();
    bytes.writeUInt16LE(width, 6);
    bytes.writeUInt16LE(height, 8);
    const { data, ...size } = await decode(bytes, readHeader(bytes));
    const pixel = (x: number, y: number) => [...data.subarray(3 * (y * width + x)).subarray(0, 3)];
    expect(size).toEqual({ width, height });
    expect([pixel(0, 0), pixel(7, 5)]).toEqual(Array(2).fill([200, 100, 50]));
    expect([pixel(8, 5), pixel(7, 6), pixel(width - 1, height - 1)]).toEqual(Array(3).fill([255, 255, 255]));
  });

  it("have another digest at another size", async () => {
    const [small] = imagesOf(ONE, await visionTokenizer({ maxImageTokens: 2 }));
    expect(small.length).toBeLessThanOrEqual(2);
    expect(small.digest).not.toBe(imagesOf(ONE)[0].digest);
  });
});

describe("the processor's settings", () => {
  it("are read from processor_config.json too", async () => {
    const nested = JSON.stringify({ image_processor: IMAGE_FIXTURE.settings });
    const other = await visionTokenizer(
      {},
      { "processor_config.json": nested, "preprocessor_config.json": "{}" },
    );
    expect(imagesOf(ONE, other)).toEqual(imagesOf(ONE));
  });

  it("must be stated for a family that has no defaults", async () => {
    const vision = { imageToken: IMAGE_TOKEN, patchSize: 4, mergeSize: 2, temporalPatchSize: 2, channels: 3 };
    await expect(visionTokenizer({ vision })).rejects.toThrow("image_mean is missing");
    const settings = JSON.stringify({ ...IMAGE_FIXTURE.settings, image_mean: 0, image_std: 2 });
    const stated = await visionTokenizer({ vision }, { "preprocessor_config.json": settings });
    expect(imagesOf(ONE, stated)[0].format).toMatchObject({ mean: [0, 0, 0], std: [510, 510, 510] });
  });

  it.each([
    [{ patch_size: 14 }, "patch_size is 14, but the model's is 4"],
    [{ resample: 2 }, "only bicubic"],
    [{ image_std: 1e-300 }, "no finite pixels"],
  ])("%j are refused", async (settings, message) => {
    const changes = { "preprocessor_config.json": JSON.stringify(settings) };
    await expect(visionTokenizer({}, changes)).rejects.toThrow(message);
  });
});

describe("a bad image", () => {
  const claiming = (width: number, height: number) => {
    const bytes = fileOf(ONE);
    bytes.writeUInt32BE(width, 16);
    bytes.writeUInt32BE(height, 20);
    bytes.writeInt32BE(CRC32.buf(bytes.subarray(12, 29)), 29);
    return uriOf(bytes);
  };
  const cut = (name: string) => uriOf(fileOf(imageUrl(name)).subarray(0, -20));

  it.each([
    ["SVG", uriOf(Buffer.from("<svg/>")), "not a PNG, JPEG, WebP or GIF"],
    ["no base64", "data:image/png,abc", "must be base64"],
    ["bare base64", "A".repeat(5000), "neither a path nor a data URI"],
    ["half a PNG", cut("grey"), "PNG file that is corrupt or cut short"],
    ["half a JPEG", cut("JPEG"), "JPEG file that is corrupt or cut short"],
    ["half a WebP", cut("lossy WebP"), "WEBP file that is corrupt or cut short"],
    ["half a GIF", cut("GIF"), "GIF file that is corrupt or cut short"],
    ["changed bytes", uriOf(fileOf(ONE).fill(7, 100, 110)), "corrupt"],
    ["a huge size", claiming(60_000, 60_000), "60000×60000 is more than the limit of 67108864 pixels"],
    ["a thin shape", claiming(402, 2), "too thin"],
    ["an absent file", "absent.png", "absent.png does not exist"],
    ["a folder", import.meta.dirname, "is not a file"],
    ["a URL", "https://images.invalid/a.png", "not fetched"],
  ])("is refused by its place: %s", (_, url, message) => {
    expect(() => imagesOf(url)).toThrow(new RegExp(`^messages\\[0\\].content\\[0\\]: .*${message}`));
  });

  it("is refused past the limit of bytes", async () => {
    const strict = await visionTokenizer({ maxImageBytes: 100 });
    expect(() => imagesOf(ONE, strict)).toThrow("100 bytes (--max-image-bytes)");
  });
});
