import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { SamplingStats } from "../contracts/backend.js";
import type { Call } from "./call.js";
import { gauge, type Reading, total } from "./readings.js";

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600];
const DROP_REASONS = ["slow_request", "slow_reader", "malformed"] as const;

/** What `/metrics` counts. Labels hold only the server's own words, so no client can add a series. */
export class Metrics {
  readonly contentType = Registry.PROMETHEUS_CONTENT_TYPE;
  private readonly requests = counter("requests_total", "Requests that have ended", "route", "status");
  private readonly durations = histogram(
    "request_duration_seconds",
    "From a request's headers to the end of its response",
    "route",
  );
  private readonly firstTokens = histogram(
    "time_to_first_token_seconds",
    "From a request's headers to its first sampled token",
    "model",
  );
  private readonly prompts = counter("prompt_tokens_total", "Prompt tokens of complete responses", "model");
  private readonly replies = counter("completion_tokens_total", "Tokens of complete responses", "model");
  private readonly dropped = counter(
    "dropped_connections_total",
    "Connections that the server ended for being slow or malformed",
    "reason",
  );

  constructor(models: readonly string[]) {
    // A series that first appears above 0 hides that rise from `rate`.
    for (const model of models) {
      this.prompts.inc({ model }, 0);
      this.replies.inc({ model }, 0);
      this.firstTokens.zero({ model });
    }
    for (const reason of DROP_REASONS) this.dropped.inc({ reason }, 0);
  }

  /** Counts a request that has ended. */
  count({ route, status, seconds, model, promptTokens = 0, completionTokens = 0 }: Call): void {
    this.requests.inc({ route, status });
    this.durations.observe({ route }, seconds);
    if (model === undefined) return;
    this.prompts.inc({ model }, promptTokens);
    this.replies.inc({ model }, completionTokens);
  }

  countFirstToken({ model, seconds }: Call): void {
    this.firstTokens.observe({ model }, seconds);
  }

  countDrop(reason: (typeof DROP_REASONS)[number]): void {
    this.dropped.inc({ reason });
  }

  /** Prometheus's text format, with these readings and the process's. */
  render(readings: readonly Reading[]): Promise<string> {
    const registry = new Registry();
    const { requests, durations, firstTokens, prompts, replies, dropped } = this;
    for (const metric of [requests, durations, firstTokens, prompts, replies, dropped] as Counter[]) {
      registry.registerMetric(metric);
    }
    const own = readings.map((reading) => ({ ...reading, name: `espalier_${reading.name}` }));
    for (const { name, help, type, labels = {}, value } of [...own, ...processReadings()]) {
      const settings = { name, help, labelNames: Object.keys(labels), registers: [registry] };
      const metric = registry.getSingleMetric(name) ?? new (type === "gauge" ? Gauge : Counter)(settings);
      if (metric instanceof Gauge) metric.set(labels, value);
      else if (metric instanceof Counter) metric.inc(labels, value);
    }
    return registry.metrics();
  }
}

/** The engine's numbers, which are for a base and its adapters together. */
export function engineReadings(stats: SamplingStats): Reading[] {
  const slots = (state: string, value: number) =>
    gauge("cache_slots", "KV cache slots, of one token each", value, { state });
  return [
    gauge("running_sequences", "Sequences that have their place in the cache", stats.runningRequests),
    gauge("waiting_sequences", "Sequences that wait for a place in the cache", stats.waitingRequests),
    slots("held", stats.heldSlots),
    slots("cached", stats.cachedSlots),
    slots("free", stats.freeSlots),
    total("prefilled_tokens_total", "Tokens that were computed and not drawn", stats.prefilledTokens),
    total("reused_tokens_total", "Tokens that were found in the cache", stats.reusedTokens),
    total("sampled_tokens_total", "Tokens that were drawn, delivered or not", stats.sampledTokens),
    total("preemptions_total", "Times that a sequence gave its place to another", stats.preemptions),
  ];
}

/** The library's own collectors start timers that a closed server could not stop. The names are theirs. */
function processReadings(): Reading[] {
  const { rss, heapUsed, external } = process.memoryUsage();
  const { user, system } = process.cpuUsage();
  return [
    gauge("process_resident_memory_bytes", "Resident memory", rss),
    gauge("nodejs_heap_size_used_bytes", "JavaScript heap in use", heapUsed),
    gauge("nodejs_external_memory_bytes", "Memory of buffers outside the heap", external),
    gauge("process_start_time_seconds", "When the process started", Math.round(performance.timeOrigin / 1e3)),
    total("process_cpu_seconds_total", "User and system CPU time", (user + system) / 1e6),
  ];
}

function counter(name: string, help: string, ...labelNames: string[]): Counter {
  return new Counter({ name: `espalier_${name}`, help, labelNames, registers: [] });
}

function histogram(name: string, help: string, ...labelNames: string[]): Histogram {
  return new Histogram({ name: `espalier_${name}`, help, labelNames, buckets: SECONDS, registers: [] });
}
