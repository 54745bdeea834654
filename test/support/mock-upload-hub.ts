import { hash } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { listen } from "./mock-hub.js";

/** A status, a JSON body and headers. */
type Reply = readonly [status: number, body?: object, headers?: Record<string, string>];

interface Repository {
  private: boolean;
  readonly files: Map<string, Buffer>;
  readonly commits: string[];
}

/** The Hub's routes for an account and for uploads, with LFS storage on another origin. */
export class MockUploadHub {
  /** Each token's user and role. A user may write to their own repositories alone. */
  readonly tokens = new Map([
    ["hf_alice_writes", { name: "alice", role: "write" }],
    ["hf_alice_reads", { name: "alice", role: "read" }],
    ["bob-of-a-mirror", { name: "bob", role: "fineGrained" }],
  ]);
  readonly repositories = new Map<string, Repository>();
  readonly requests: { route: string; storage: boolean; token?: string }[] = [];
  url = "";
  /** A larger file goes up in parts of this size. */
  partBytes = Infinity;
  /** Answers in the Hub's place, or drops the connection. */
  fail?: (route: string) => Reply | "drop" | undefined;
  private storageUrl = "";
  private readonly stored = new Map<string, Buffer>();

  static async start(): Promise<MockUploadHub> {
    const hub = new MockUploadHub();
    hub.url = await listen(createServer((request, response) => hub.serve(request, response, false)));
    hub.storageUrl = await listen(createServer((request, response) => hub.serve(request, response, true)));
    return hub;
  }

  /** Makes a repository, with the one file that the Hub starts it with. */
  create(name: string, isPrivate: boolean): Repository {
    const files = new Map<string, Buffer>([[".gitattributes", Buffer.from("*.safetensors filter=lfs")]]);
    const repository = { private: isPrivate, files, commits: [] };
    this.repositories.set(name, repository);
    return repository;
  }

  private async serve(
    request: IncomingMessage,
    response: ServerResponse,
    storage: boolean,
  ): Promise<unknown> {
    const route = `${request.method} ${new URL(request.url ?? "", this.url).pathname}`;
    const token = request.headers.authorization?.replace("Bearer ", "");
    this.requests.push({ route, storage, token });
    const content = await buffer(request).catch(() => Buffer.alloc(0));
    const reply =
      this.fail?.(route) ??
      (storage ? this.store(route, request, content) : this.answer(route, token, content));
    if (reply === "drop") return request.socket.destroy();
    const [status, body = {}, headers] = reply;
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
  }

  /** As S3 does with a signed address, it refuses a second credential and a body of unknown length. */
  private store(route: string, { headers }: IncomingMessage, content: Buffer): Reply {
    if (headers.authorization) return [400];
    if (!headers["content-length"]) return [411];
    const etag = hash("md5", content);
    this.stored.set(route.includes("/part/") ? etag : route.slice("PUT /".length), content);
    return [200, {}, { etag }];
  }

  private answer(route: string, token: string | undefined, content: Buffer): Reply {
    const lines = content.length > 0 ? String(content).split("\n") : [];
    const [body, ...operations] = lines.map((line) => JSON.parse(line));
    if (route === "POST /api/complete_multipart") {
      const parts = body.parts.map(({ etag }: { etag: string }) => this.stored.get(etag));
      this.stored.set(body.oid, Buffer.concat(parts));
      return [200];
    }
    const user = this.tokens.get(token ?? "");
    if (!user) return [401, { error: `Invalid credentials: ${token}` }];
    if (route === "GET /api/whoami-v2") {
      return [200, { type: "user", name: user.name, auth: { accessToken: { role: user.role } } }];
    }
    const mayWrite = (name: string) => user.role !== "read" && name.startsWith(`${user.name}/`);
    if (route === "POST /api/repos/create") {
      const name = `${body.organization}/${body.name}`;
      if (!mayWrite(name)) return [403, { error: "You don't have the rights to create a model there" }];
      if (this.repositories.has(name)) return [409, { error: "You already created this model repo" }];
      this.create(name, body.visibility === "private");
      return [200, { url: `${this.url}/${name}` }];
    }
    const [, name, action] = /^\w+ (?:\/api\/models)?\/([^/]+\/[^/]+?)(?:\.git)?\/(.*)$/.exec(route) ?? [];
    const repository = this.repositories.get(name);
    if (!repository) return [404, { error: "Repository not found" }];
    if (action === "revision/main") {
      const siblings = [...repository.files.keys()].map((rfilename) => ({ rfilename }));
      return [200, { id: name, private: repository.private, siblings }];
    }
    if (!mayWrite(name)) return [403, { error: "Forbidden: pass create_pr=1 to open a pull request" }];
    if (action === "preupload/main") {
      const mode = ({ path }: { path: string }) => ({ path, uploadMode: isLarge(path) ? "lfs" : "regular" });
      return [200, { files: body.files.map(mode) }];
    }
    if (action === "info/lfs/objects/batch") return [200, { objects: body.objects.map(this.lfsEntry, this) }];
    return action === "commit/main" ? this.commit(repository, body.value.summary, operations) : [404];
  }

  private lfsEntry({ oid, size }: { oid: string; size: number }): object {
    if (this.stored.has(oid)) return { oid, size };
    const signed = (path: string) => `${this.storageUrl}/${path}?X-Amz-Signature=signed`;
    if (size <= this.partBytes) return { oid, size, actions: { upload: { href: signed(oid) } } };
    const parts = Array.from({ length: Math.ceil(size / this.partBytes) }, (_, index) => [
      String(index + 1).padStart(5, "0"),
      signed(`${oid}/part/${index + 1}`),
    ]);
    const header = { chunk_size: String(this.partBytes), ...Object.fromEntries(parts) };
    return { oid, size, actions: { upload: { href: `${this.url}/api/complete_multipart`, header } } };
  }

  private commit(
    { files, commits }: Repository,
    summary: string,
    operations: readonly { key: string; value: Record<string, string> }[],
  ): Reply {
    for (const { key, value } of operations) {
      if (key === "file" && isLarge(value.path)) return [400, { error: "Use LFS for binary files" }];
      if (key === "lfsFile" && hash("sha256", this.stored.get(value.oid) ?? "") !== value.oid) return [422];
    }
    for (const { key, value } of operations) {
      if (key === "deletedFile") files.delete(value.path);
      else files.set(value.path, this.stored.get(value.oid) ?? Buffer.from(value.content, "base64"));
    }
    return [200, { commitOid: String(commits.push(summary)).padStart(40, "0") }];
  }
}

function isLarge(path: string): boolean {
  return path.endsWith(".safetensors");
}
