import { readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { type ModelHandle, messageOf } from "espalier-rl";
import { create as pack } from "tar";
import type { Cluster, Dialect, SamplingFields } from "./cluster.js";
import { readPass } from "./messages.js";

/** A response. Bytes are protobuf or a file, and any other body is JSON. */
export interface Answer {
  readonly status?: number;
  readonly headers?: Record<string, string>;
  readonly body?: unknown;
}

/** The fields of every JSON request. */
interface Fields {
  readonly request_id: string;
  readonly session_id: string;
  readonly model_seq_id: number;
  readonly model_id: string;
  readonly seq_id: number;
  readonly path: string;
  readonly lora_config: { rank: number; seed: number };
  readonly adam_params: Record<string, number>;
  readonly sampling_session_id: string;
  readonly sampling_session_seq_id?: number;
  readonly prompt: { chunks: { tokens: number[] }[] };
  readonly sampling_params: SamplingFields;
  readonly prompt_logprobs?: boolean;
}

const FILES = ["adapter_config.json", "adapter_model.safetensors"];
const POLL_MS = 200;

/** The routes of the Tinker API. Work is done in the order that it arrives, but for sampling. */
export class Protocol {
  /** What `get_server_capabilities` lists. */
  modelNames = ["/models/tiny"];
  /** Sampling starts only once this has settled. */
  samplingGate?: Promise<unknown>;
  readonly futures = new Map<string, Promise<Answer>>();
  private readonly numbered = new Map<string, { bytes: Buffer; answer: Answer }>();
  private readonly lastNumbers = new Map<string, number>();
  private readonly samplers = new Map<string, { model: ModelHandle; version: number }>();
  private readonly names = new Set<string>();
  private queue: Promise<unknown> = Promise.resolve();
  private count = 0;

  /** `storage` is the other origin, which downloads come from. */
  constructor(
    private readonly dialect: Dialect,
    private readonly cluster: Cluster,
    private readonly storage: string,
  ) {}

  async answer(route: string, bytes: Buffer): Promise<Answer> {
    const pass = route === "forward_backward" ? readPass(bytes) : undefined;
    const fields: Fields = pass ?? JSON.parse(bytes.toString() || "{}");
    const work = () => (pass ? this.later(() => this.cluster.pass(pass)) : this.route(route, fields));
    const { model_id, seq_id } = fields;
    const isNumbered = this.dialect === "service" || ["forward_backward", "optim_step"].includes(route);
    if (!isNumbered || !model_id || !seq_id) return work();
    const before = this.numbered.get(`${model_id} ${seq_id}`);
    if (before) return before.bytes.equals(bytes) ? before.answer : refuse(400, "The number was used before");
    const last = this.lastNumbers.get(model_id) ?? 0;
    if (this.dialect === "service" && seq_id !== last + 1)
      return refuse(400, `${seq_id} does not follow ${last}`);
    const answer = work();
    if (!("then" in answer)) this.numbered.set(`${model_id} ${seq_id}`, { bytes, answer });
    this.lastNumbers.set(model_id, seq_id);
    return answer;
  }

  private route(route: string, fields: Fields): Answer | Promise<Answer> {
    const { cluster } = this;
    const isService = this.dialect === "service";
    const { model_id: id } = fields;
    const newId = isService ? `${fields.session_id}:train:${fields.model_seq_id}` : `model_${this.count++}`;
    switch (route) {
      case "client/config":
        return { body: { pjwt_auth_enabled: isService } };
      case "create_session":
        return { body: { session_id: `session${this.count++}` } };
      case "session_heartbeat":
        return { body: {} };
      case "get_server_capabilities":
        return { body: { supported_models: this.modelNames.map((model_name) => ({ model_name })) } };
      case "create_sampling_session":
        return { body: this.sampler(cluster.base) };
      case "create_model":
        return this.later(async () => {
          const { rank, seed } = fields.lora_config;
          if (!cluster.adapters.has(newId)) await cluster.create(newId, rank, seed);
          return { model_id: newId };
        });
      case "unload_model":
        return this.later(() => cluster.unload(id));
      case "optim_step":
        return this.later(() => cluster.step(id, fields.adam_params));
      case "load_weights":
        return this.load(fields, isService ? newId : id);
      case "save_weights":
      case "save_weights_for_sampler":
        return this.save(route, fields);
      case "save_weights_external":
        return isService ? this.save(route, fields) : refuse(404, "Not Found");
      case "asample":
        return this.future(this.sample(fields));
      case "retrieve_future":
        return this.poll(fields.request_id);
      default:
        return this.download(route);
    }
  }

  private load({ path, model_id }: Fields, id: string): Answer {
    const { cluster } = this;
    if ((this.dialect === "service") === (model_id !== undefined))
      return refuse(422, "The other form is needed");
    const saved = cluster.saved.get(path);
    if (!saved) return refuse(404, "Checkpoint not found");
    if (this.dialect === "skyrl" && this.names.has(id)) return refuse(400, "A load must come first");
    this.names.add(id);
    return this.later(async () => {
      if (!cluster.adapters.has(id)) await cluster.create(id, saved.rank, 0);
      await cluster.adapter(id).model.restore(saved.folder);
    });
  }

  private save(route: string, { model_id: id, path, sampling_session_seq_id }: Fields): Answer {
    const kinds: Record<string, string> = {
      save_weights: "weights/",
      save_weights_external: "external_weights/",
    };
    const name = `tinker://${id}/${kinds[route] ?? ""}${path ?? sampling_session_seq_id}`;
    if (this.names.has(name)) return refuse(409, "The checkpoint exists");
    this.names.add(name);
    return this.later(async () =>
      path ? this.cluster.save(id, name) : this.sampler(this.cluster.adapter(id).model),
    );
  }

  private sampler(model: ModelHandle) {
    const sampling_session_id = `sampler${this.count++}`;
    this.samplers.set(sampling_session_id, { model, version: model.weightVersion });
    return { sampling_session_id };
  }

  private async sample({ sampling_session_id, prompt, sampling_params, prompt_logprobs = false }: Fields) {
    await this.samplingGate;
    const { model, version } = this.samplers.get(sampling_session_id) ?? {};
    if (!model || model.weightVersion !== version) throw new Error("The sampler's weights are gone");
    return this.cluster.sample(model, prompt.chunks[0].tokens, sampling_params, prompt_logprobs);
  }

  private async poll(id: string): Promise<Answer> {
    const pending = { status: 408, body: { queue_state: "active" } };
    const timeout = new Promise<Answer>((resolve) => setTimeout(resolve, POLL_MS, pending).unref());
    return Promise.race([this.futures.get(id) ?? refuse(410, "No such future"), timeout]);
  }

  private async download(route: string): Promise<Answer> {
    const [, run, name, what] =
      /^(?:training_runs|signed)\/([^/]+)\/checkpoints\/(.+)\/([^/]+)$/.exec(route) ?? [];
    const folder = this.cluster.saved.get(`tinker://${run}/${name}`)?.folder;
    if (!folder) return refuse(404, "Not Found");
    const signed = (file: string) => `${this.storage}/signed/${run}/checkpoints/${name}/${file}`;
    if (what === "archive") return { status: 302, headers: { location: signed("tar") } };
    if (what === "tar") return { body: await buffer(pack({ cwd: folder, gzip: true }, ["."])) };
    if (FILES.includes(what)) return { body: readFileSync(join(folder, what)) };
    return { body: { urls: Object.fromEntries(FILES.map((file) => [file, signed(file)])) } };
  }

  private later(work: () => Promise<unknown>): Answer {
    const done = this.queue.then(work);
    this.queue = done.catch(() => undefined);
    return this.future(done);
  }

  private future(done: Promise<unknown>): Answer {
    const request_id = String(this.count++);
    const failed = (error: unknown) =>
      this.dialect === "service" ? { body: { error: messageOf(error) } } : refuse(400, messageOf(error));
    this.futures.set(
      request_id,
      done.then((body) => ({ body: body ?? {} }), failed),
    );
    return { body: { request_id } };
  }
}

/** An error's response. */
export function refuse(status: number, detail: string): Answer {
  return { status, body: { detail } };
}
