import { formatMemory } from "../../../../backends/src/memory/advice.js";
import type { Mode, SupportedModel } from "../../../../core/src/host.js";
import { formatColumns } from "../../format.js";

const TITLES: Record<Mode["name"], string> = {
  serve: "Serve, eval",
  "serve-nf4": "Serve, eval, 4-bit",
  qlora: "QLoRA",
  lora: "LoRA",
  "full-adam-8bit": "Full, 8-bit Adam",
  full: "Full",
};

/** What `espalier check --ckpt` prints for a model that is supported. */
export function modelReport(check: SupportedModel): string {
  const { model, modelType, parameters, contextLength, storedAs, backend, dtype, modes, notes } = check;
  const facts = [
    ["Model", `${model} (${modelType}): supported`],
    ...(parameters ? [["Parameters", parameterCounts(parameters)]] : []),
    ["Context", `${inFull(contextLength)} tokens`],
  ];
  if (storedAs) facts.push(["Stored as", `${storedAs}, which is decoded as it loads`]);
  if (modes.length > 0) {
    const [{ cacheBytesPerToken, here }] = modes;
    const room = here ? `${formatMemory(here.availableBytes)} available` : "not usable on this machine";
    facts.push(["Cache", `${formatMemory(cacheBytesPerToken)} a token, in ${dtype}`]);
    facts.push(["Backend", `${backend}, ${check.ranks > 1 ? `for each of ${check.ranks} ranks` : room}`]);
  }
  return [formatColumns(facts), modeTable(modes), notes.join("\n")].filter(Boolean).join("\n\n");
}

function parameterCounts({ total, active, vision }: NonNullable<SupportedModel["parameters"]>): string {
  const counts = [
    inShort(total),
    active + vision < total && `${inShort(active)} active`,
    vision > 0 && `${inShort(vision)} in the vision tower`,
  ];
  return counts.filter(Boolean).join(", ");
}

function modeTable(modes: SupportedModel["modes"]): string {
  if (modes.length === 0) return "";
  const [first] = modes;
  const long = `FOR ${inFull(first.sequence.tokens)} TOKENS`;
  const rows = modes.map(({ name, flags, weightBytes, leastBytes, sequence, here }) => [
    TITLES[name],
    ...[weightBytes, leastBytes, sequence.bytes].map(formatMemory),
    ...(here ? [here.longestSequence > 0 ? `up to ${inFull(here.longestSequence)} tokens` : "no"] : []),
    flags,
  ]);
  return formatColumns([
    ["MODE", "WEIGHTS", "AT LEAST", long, ...(first.here ? ["FITS HERE"] : []), "FLAGS"],
    ...rows,
  ]);
}

function inFull(count: number): string {
  return count.toLocaleString("en-US");
}

/** Three digits, as model cards give them. */
function inShort(count: number): string {
  const rounded = Number(count.toPrecision(3));
  const power = Math.min(4, Math.floor(Math.log10(rounded) / 3));
  return `${rounded / 1000 ** power}${["", "k", "M", "B", "T"][power]}`;
}
