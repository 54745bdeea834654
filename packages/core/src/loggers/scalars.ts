import type { LogEntry } from "../contracts/logger.js";
import type { EvalMetrics } from "../evals/metrics.js";
import type { StepMetrics } from "../metrics/step-report.js";

type Scalars = [name: string, value: number][];

/** What loggers are told of a metrics line: its step, after the baseline if the line holds it. */
export function entriesOf(line: Partial<StepMetrics> & { readonly step: number }): LogEntry[] {
  const { step, time = new Date().toISOString(), baseline, profile, ...rest } = line;
  const entry = { step, time, scalars: scalarsOf(rest) };
  return baseline ? [{ step: 0, time: baseline.time, scalars: scalarsOf(baseline) }, entry] : [entry];
}

/** Every finite number in some metrics, named by its keys with `/` between them. */
export function scalarsOf({ evals = {}, ...rest }: Partial<EvalMetrics>): Record<string, number> {
  const ofEvals = Object.entries(evals).flatMap(([name, result]) => {
    const { passAtK = {}, interval, ...others } = result;
    const rates = Object.fromEntries(Object.entries(passAtK).map(([k, rate]) => [`pass@${k}`, rate]));
    const ends = interval && { rewardLow: interval[0], rewardHigh: interval[1] };
    return numbersIn({ ...others, ...ends, ...rates }, `evals/${name}/`);
  });
  return Object.fromEntries([...numbersIn(rest, ""), ...ofEvals]);
}

function numbersIn(values: object, prefix: string): Scalars {
  return Object.entries(values).flatMap(([key, value]): Scalars => {
    if (Number.isFinite(value)) return [[prefix + key, value]];
    const isSection = typeof value === "object" && value !== null && !Array.isArray(value);
    return isSection ? numbersIn(value, `${prefix}${key}/`) : [];
  });
}
