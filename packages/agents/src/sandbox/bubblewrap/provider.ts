import { existsSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { inject } from "tsyringe";
import { z } from "zod";
import {
  messageOf,
  type OpenSandbox,
  PluginOptions,
  type SandboxLimits,
  type SandboxProvider,
  type SandboxStatus,
  SetupError,
  sandbox,
  type Task,
} from "../../../../core/src/index.js";
import { requireSpareDescriptors } from "../../processes/spare-descriptors.js";
import { Layout } from "./layout.js";

const options = z.object({
  readOnly: z
    .union([z.array(z.string().min(1)), z.string().min(1)])
    .default([])
    .describe("More of the host's paths to show, such as a Python installation. Their bin folders lead PATH"),
  diskMib: z.int().positive().default(512).describe("The size of the work folder and /tmp together"),
});

const OLDEST_VERSION = "0.8";
const TRIAL_LIMITS = {
  network: false,
  timeoutSeconds: 30,
  memoryBytes: 2 ** 28,
  processes: 8,
  outputBytes: 4096,
};
const INSTALL = "Install it with `apt install bubblewrap`, or from conda-forge";
const NAMESPACE_ADVICE =
  "It needs user namespaces: a container must be --privileged, and a host must allow them (the sysctls " +
  "user.max_user_namespaces, kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns)";

/** Runs code in Linux namespaces, with the host's own programs. */
@sandbox("bubblewrap", { options, description: "Linux namespaces around the host's system programs" })
export class Bubblewrap implements SandboxProvider {
  private readonly layout: Layout;
  private fixesAddresses?: Promise<boolean>;

  constructor(@inject(PluginOptions) private readonly settings: z.output<typeof options>) {
    this.layout = new Layout([settings.readOnly].flat());
  }

  async status(): Promise<SandboxStatus> {
    const outcome = (usable: boolean, detail: string) => ({ usable, priority: 20, detail });
    try {
      return outcome(true, `bubblewrap ${await this.tryOut()}`);
    } catch (error) {
      return outcome(false, messageOf(error).replaceAll("\n", " "));
    }
  }

  open(_task: Task, limits: SandboxLimits, signal: AbortSignal): Promise<OpenSandbox> {
    return this.start(limits, signal);
  }

  private async start(limits: SandboxLimits, signal: AbortSignal): Promise<OpenSandbox> {
    const { Namespaces } = await import("./namespaces.js");
    requireSpareDescriptors();
    this.fixesAddresses ??= canFixAddresses();
    const blueprint = {
      ...findPrograms(),
      layout: this.layout,
      diskBytes: this.settings.diskMib * 2 ** 20,
      fixesAddresses: await this.fixesAddresses,
    };
    return Namespaces.open(blueprint, limits, signal);
  }

  /** Runs a command in a real sandbox, and returns bwrap's version. */
  private async tryOut(): Promise<string> {
    const { bwrap } = findPrograms();
    const { execa } = await import("execa");
    const version = (await execa(bwrap, ["--version"])).stdout.replace("bubblewrap ", "");
    if (version.localeCompare(OLDEST_VERSION, "en", { numeric: true }) < 0) {
      throw new Error(
        `bubblewrap ${version} is too old. Install ${OLDEST_VERSION} or later, as conda-forge has`,
      );
    }
    try {
      const trial = await this.start(TRIAL_LIMITS, AbortSignal.timeout(TRIAL_LIMITS.timeoutSeconds * 1000));
      await trial.writeFile("trial", "").finally(() => trial.close());
    } catch (error) {
      throw new Error(`${messageOf(error)}. ${NAMESPACE_ADVICE}`);
    }
    return version;
  }
}

/** A container's own seccomp filter may forbid it. */
async function canFixAddresses(): Promise<boolean> {
  const { execa } = await import("execa");
  const env = { PATH: "/usr/bin:/bin" };
  return !(await execa("setarch", ["-R", "true"], { env, reject: false, stdio: "ignore" })).failed;
}

function findPrograms(): { bwrap: string; nsenter: string } {
  if (process.platform !== "linux") throw new SetupError("bubblewrap runs only on Linux");
  const folders = (process.env.PATH ?? "").split(delimiter).filter(isAbsolute);
  const find = (name: string, advice: string) => {
    const path = folders.map((folder) => join(folder, name)).find((candidate) => existsSync(candidate));
    if (path === undefined) throw new SetupError(`${name} is not on PATH. ${advice}`);
    return path;
  };
  return { bwrap: find("bwrap", INSTALL), nsenter: find("nsenter", "Install util-linux") };
}
