import { readFile, realpath, stat } from "node:fs/promises";
import { resolve, sep } from "node:path";
import { withAnySignal } from "../concurrency/signals.js";
import type { Message } from "../contracts/chat.js";
import { InputError } from "../errors.js";
import { textOnly } from "./conversation-images.js";
import { checkBytes, checkImage, dataUriOf, type ImageLimits, isDataUri, isRemote, pathOf } from "./file.js";
import { imagePartsOf, naming, withImageUrls } from "./parts.js";

/** Where a server may get images for its clients. By default, nowhere. */
export interface ImageAccess {
  /** Each is a host as a URL has it, with the port unless that is the scheme's own. */
  readonly allowedImageHosts?: readonly string[];
  readonly allowedImageFolders?: readonly string[];
}

/** Gets the images that strangers name, from the places that were allowed and no others. */
export class ClientImages {
  /** `limits` is undefined for a model that reads only text. */
  constructor(
    private readonly access: ImageAccess,
    private readonly limits: ImageLimits | undefined,
    private readonly maxSeconds: number,
  ) {}

  /** The messages with a data URI for each image. What is fetched or read for them shares one limit of size. */
  async inline(messages: readonly Message[], signal: AbortSignal): Promise<readonly Message[]> {
    const parts = imagePartsOf(messages);
    const { limits } = this;
    if (!limits && parts.length > 0) throw naming(parts[0], textOnly());
    if (!limits || parts.every(({ url }) => isDataUri(url))) return messages;
    let total = 0;
    const count = (bytes: number) => {
      total += bytes;
      checkBytes(total, limits);
    };
    const late = AbortSignal.timeout(Math.ceil(this.maxSeconds * 1000));
    const get = (url: string) =>
      isRemote(url)
        ? withAnySignal([signal, late], (either) => this.download(url, count, either))
        : this.read(pathOf(url), count);
    const urls: string[] = [];
    for (const part of parts) {
      try {
        urls.push(isDataUri(part.url) ? part.url : dataUriOf(checkImage(await get(part.url), limits)));
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof InputError) throw naming(part, error);
        // The cause would tell a client of the server's files and network.
        const reason = late.aborted ? ` in ${this.maxSeconds} seconds (--max-prepare-seconds)` : "";
        throw naming(part, new InputError(`The image could not be read${reason}.`));
      }
    }
    return withImageUrls(messages, urls);
  }

  private async download(
    address: string,
    count: (bytes: number) => void,
    signal: AbortSignal,
  ): Promise<Buffer> {
    const { allowedImageHosts = [] } = this.access;
    const url = URL.canParse(address) ? new URL(address) : undefined;
    const isAllowed = allowedImageHosts.some((host) => host.toLowerCase() === url?.host);
    if (!url || !isAllowed || !/^https?:$/.test(url.protocol)) {
      throw new InputError(
        "This server does not fetch that image's URL (--allow-image-host). Send a data URI.",
      );
    }
    // A redirect could lead to any host.
    const response = await fetch(url, { signal, redirect: "manual" });
    if (!response.ok || !response.body) {
      await response.body?.cancel();
      throw new InputError(`The image's URL answered with status ${response.status}.`);
    }
    const chunks: Uint8Array[] = [];
    for await (const chunk of response.body) {
      count(chunk.length);
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }

  /** A file that is absent gets the same answer as one that is forbidden. */
  private async read(path: string, count: (bytes: number) => void): Promise<Buffer> {
    for (const folder of this.access.allowedImageFolders ?? []) {
      const [root, file] = await Promise.all(
        [folder, resolve(folder, path)].map((name) => realpath(name).catch(() => undefined)),
      );
      if (!root || !file?.startsWith(root.endsWith(sep) ? root : root + sep)) continue;
      const stats = await stat(file);
      if (!stats.isFile()) continue;
      count(stats.size);
      return readFile(file);
    }
    throw new InputError(
      "The image is not a data URI, nor a file in a folder that this server reads (--allow-image-folder).",
    );
  }
}
