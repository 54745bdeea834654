import { onTestFinished, vi } from "vitest";
import { type LoginConfig, login } from "../../packages/core/src/credentials/login.js";
import { userFolder } from "./user-folder.js";

/** Gives the test a config folder of its own, and none of this machine's keys. Returns the profiles' path. */
export function withoutCredentials(): string {
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGINGFACE_|OPENAI_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  const path = userFolder();
  vi.stubEnv("XDG_CONFIG_HOME", path());
  vi.stubEnv("HF_HOME", path("huggingface"));
  return path("espalier/credentials.json");
}

/** Logs in, and gives `secret` when asked. */
export function logIn(secret: string, config: LoginConfig = {}) {
  return login(config, async () => secret, { onWarning: () => {} });
}
