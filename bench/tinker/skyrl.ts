import { openSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { once } from "../peers/install.js";

/** Flax 0.12.12 does not import under JAX 0.12. */
const PINS = ["jax==0.11.2", "flax==0.12.12"];
/** Fixed batch sizes leave JAX fewer shapes to compile. */
const CONFIG = {
  max_lora_adapters: 8,
  max_lora_rank: 64,
  sample_max_num_sequences: 32,
  train_micro_batch_size: 1,
};
const START_SECONDS = 300;

/** SkyRL's Tinker server, with its JAX backend on this machine's CPU. */
export class SkyRl {
  private running?: { readonly pid: number; readonly ended: Promise<unknown> };

  private constructor(
    private readonly port: number,
    private readonly folder: string,
    private readonly env: Record<string, string>,
  ) {}

  /** Installs it under `cache`, if need be. `folder` has the model `tiny`, and gets its state and log. */
  static async install(cache: string, version: string, python: string, folder: string): Promise<SkyRl> {
    const home = join(cache, `skyrl-${version}`);
    const [tools, packages] = [join(home, "uv"), join(home, "venv")];
    const env = {
      PATH: [join(tools, "bin"), process.env.PATH].join(delimiter),
      VIRTUAL_ENV: packages,
      JAX_PLATFORMS: "cpu",
      JAX_COMPILATION_CACHE_DIR: join(home, "compiled"),
      HF_HUB_OFFLINE: "1",
    };
    const pins = [`skyrl[tinker,jax]==${version}`, ...PINS];
    await once(home, pins.join("\n"), async () => {
      const install = execa({ env, stdin: "ignore", stdout: 2, stderr: 2 });
      await install("python3", ["-m", "venv", tools]);
      await install(join(tools, "bin", "pip"), ["install", "uv"]);
      await install("uv", ["venv", "--clear", "--python", python, packages]);
      await install("uv", ["pip", "install", ...pins]);
    });
    return new SkyRl(await freePort(), folder, env);
  }

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  /** A second start finds the checkpoints of the first. */
  async start(): Promise<void> {
    const { folder, env } = this;
    const flags = {
      backend: "jax",
      "backend-config": JSON.stringify(CONFIG),
      "base-model": join(folder, "tiny"),
      "checkpoints-base": join(folder, "checkpoints"),
      "database-url": `sqlite:///${join(folder, "skyrl.db")}`,
      host: "127.0.0.1",
      port: String(this.port),
    };
    const args = Object.entries(flags).flatMap(([name, value]) => [`--${name}`, value]);
    const log = openSync(join(folder, "skyrl.log"), "a") as 3;
    // It starts its engine with the same `uv run`. A group of their own lets both be stopped.
    const ended = execa("uv", ["run", "--no-project", "-m", "skyrl.tinker.api", ...args], {
      ...{ env, cwd: folder, detached: true, reject: false },
      stdio: ["ignore", log, log],
    });
    if (ended.pid !== undefined) this.running = { pid: ended.pid, ended };
    for (let waited = 0; waited < START_SECONDS && ended.exitCode === null; waited++) {
      if ((await fetch(`${this.url}/api/v1/healthz`).catch(() => undefined))?.ok) return;
      await sleep(1000);
    }
    throw new Error(`SkyRL did not start. See ${join(folder, "skyrl.log")}.`);
  }

  /** Kills it, with no time to tidy up. */
  async stop(): Promise<void> {
    const { running } = this;
    this.running = undefined;
    try {
      if (running) process.kill(-running.pid, "SIGKILL");
    } catch {
      // It has ended by itself.
    }
    await running?.ended;
  }
}

function freePort(): Promise<number> {
  return new Promise((resolve) => {
    const server = createServer().listen(0, "127.0.0.1", () => {
      const { port } = server.address() as { port: number };
      server.close(() => resolve(port));
    });
  });
}
