import { posix } from "node:path";
import { z } from "zod";
import { InputError, messageOf } from "../../errors.js";
import { globMatcher } from "./glob.js";
import { type Splits, splitsByName } from "./layout.js";

/** The file whose front matter may say which files are in which config and split. */
export const CARD_FILE = "README.md";

const patterns = z.union([z.string().transform((one) => [one]), z.array(z.string())]);
const configSchema = z.object({
  config_name: z.coerce.string(),
  default: z.boolean().nullish(),
  data_dir: z.string().nullish(),
  data_files: z
    .union([
      patterns.transform((path) => [{ split: "train", path }]),
      z.array(z.object({ split: z.coerce.string(), path: patterns })),
    ])
    .nullish(),
});

/** A subset of a data set, as its card describes it. */
type CardConfig = z.output<typeof configSchema>;

/** The configs that a card lists. `file` names it in an error. */
export async function cardConfigs(card: string | undefined, file: string): Promise<CardConfig[]> {
  const matter = /^\s*---\r?\n(.*?)\r?\n---/s.exec(card ?? "")?.[1];
  if (!matter || !/^configs:/m.test(matter)) return [];
  try {
    const { configs } = (await import("yaml")).parse(matter, { logLevel: "error", uniqueKeys: false });
    // Older cards list only the configs' names, which say nothing about files.
    const described = [configs ?? []].flat().filter((config) => typeof config === "object");
    return z.array(configSchema).parse(described);
  } catch (error) {
    const reason = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error).split("\n")[0];
    throw new InputError(`${file}: its configs cannot be read: ${reason.replace(/\s+/g, " ")}`);
  }
}

/** The config that is named, or else the default one. `source` names the data set. */
export function chooseConfig(names: readonly string[], wanted: string | undefined, source: string): string {
  const chosen = wanted ?? (names.length === 1 ? names[0] : "default");
  if (names.includes(chosen)) return chosen;
  const list = names.slice(0, 30).join(", ") + (names.length > 30 ? ` and ${names.length - 30} more` : "");
  throw new InputError(
    wanted === undefined
      ? `${source} has several configs: ${list}. Name one, as in ${source}:${names[0]}.`
      : `${source} has no config ${JSON.stringify(wanted)}. It has ${list}.`,
  );
}

/** The splits of one config, among a data set's files. Without configs, the files' names decide. */
export function splitsOfConfig(
  files: readonly string[],
  configs: readonly CardConfig[],
  wanted: string | undefined,
  source: string,
): Splits {
  const names = configs.length > 0 ? configs.map(({ config_name }) => config_name) : ["default"];
  const name = chooseConfig(names, wanted ?? configs.find((config) => config.default)?.config_name, source);
  const config = configs.find(({ config_name }) => config_name === name);
  const folder = config?.data_dir ?? ".";
  const matching = (glob: string) => {
    return files.filter(globMatcher(posix.join(folder, glob)));
  };
  if (config?.data_files) {
    return new Map(config.data_files.map(({ split, path }) => [split, path.flatMap(matching)]));
  }
  const inside = splitsByName(matching("**").map((file) => posix.relative(folder, file)));
  return new Map([...inside].map(([split, own]) => [split, own.map((file) => posix.join(folder, file))]));
}
