import type { AgentContext } from "../../../core/src/index.js";

/** The variables that a program gets on top of Espalier's own environment. */
export function programEnvironment(ctx: AgentContext, reportFile: string): Record<string, string> {
  const { NO_PROXY, no_proxy, PYTHONHASHSEED, OPENAI_AGENTS_DISABLE_TRACING } = process.env;
  // Clients differ in which spelling they read, and some take "*" only when it stands alone.
  const listed = [no_proxy, NO_PROXY, new URL(ctx.baseURL).hostname, "localhost"];
  const hosts = new Set(listed.flatMap((list) => list?.match(/[^,\s]+/g) ?? []));
  const unproxied = hosts.has("*") ? "*" : [...hosts].join(",");
  return {
    OPENAI_BASE_URL: ctx.baseURL,
    OPENAI_API_BASE: ctx.baseURL,
    OPENAI_API_KEY: ctx.apiKey,
    OPENAI_MODEL: ctx.model,
    ESPALIER_STEP: String(ctx.step),
    ESPALIER_SAMPLE: String(ctx.sample),
    ESPALIER_MODE: ctx.mode,
    ESPALIER_SEED: String(Math.floor(ctx.random() * 2 ** 31)),
    ESPALIER_REPORT: reportFile,
    NO_PROXY: unproxied,
    no_proxy: unproxied,
    // A Python set's order would otherwise change between runs, and with it any prompt that lists one.
    PYTHONHASHSEED: PYTHONHASHSEED ?? "0",
    // That SDK would otherwise upload every episode to OpenAI, under the key above.
    OPENAI_AGENTS_DISABLE_TRACING: OPENAI_AGENTS_DISABLE_TRACING ?? "1",
  };
}
