import { z } from "zod";
import { count, infoOf, option, text, toggle } from "../../options/define.js";
import { pluginFileOptions } from "../../options/groups.js";
import { OptionError, type OptionsInput, type OptionsOutput, parseOptions } from "../../options/parse.js";
import { modelOptions } from "../../options/trainer-groups.js";

const checkpoint = z.union(
  [
    z.enum(["final", "best", "latest"]),
    count(),
    z
      .string()
      .regex(/^step-0*[1-9]\d*$/)
      .transform((name) => Number(name.slice("step-".length))),
  ],
  { error: "must be final, best, latest or a step" },
);

/** The Hub's own rule for an owner's name and a repository's. */
const NAME = String.raw`\w([\w.-]{0,94}\w)?`;
const REPOSITORY = new RegExp(String.raw`^(?!.*(--|\.\.|\.git$))(${NAME}/)?${NAME}$`);
const repository = text().regex(REPOSITORY, {
  error: "must be NAME or OWNER/NAME, of letters, digits and _, with single - and . inside",
});

/** The flags of `espalier export`. */
export const exportOptions = {
  output: option(text().optional(), {
    flags: ["--output", "-o"],
    value: "DIR",
    help: "A new or empty folder to write",
  }),
  push: option(repository.optional(), {
    value: "REPO",
    help: "Upload to this repository on the Hub, which is made if need be",
  }),
  public: option(toggle(), { help: "Make a new repository public, or allow a push to one that is" }),
  checkpoint: option(checkpoint.optional(), {
    flags: ["--checkpoint", "--step"],
    value: "WHICH",
    help: "final, best, latest or a step",
    unset: "final if the run has finished, else latest",
  }),
  merged: option(toggle(), { flags: ["--merged", "--merge"], help: "Merge a LoRA adapter into its base" }),
  adapter: option(toggle(), { help: "Write a LoRA run's adapter alone, as happens without --merged" }),
  role: option(text().optional(), {
    value: "ROLE",
    help: "Write only this role's adapter, or default for the shared one",
    unset: "all of them",
  }),
  dtype: option(z.enum(["bfloat16", "float32"], { error: "must be bfloat16 or float32" }).optional(), {
    value: "TYPE",
    help: "A merged model's type: bfloat16, or float32, which keeps all of a small update",
    unset: "the run's",
  }),
  baseCkpt: option(modelOptions.baseCkpt, {
    ...infoOf(modelOptions.baseCkpt),
    help: "The adapter's base, if that has moved",
  }),
  plugin: option(pluginFileOptions.plugin, {
    ...infoOf(pluginFileOptions.plugin),
    help: "A file with the @modelAdapter that merging needs",
  }),
};
const allOptions = { run: option(text(), { help: "A run's name or folder" }), ...exportOptions };

/** What `exportRun` takes: the run, and the flags of `espalier export` by their keys. */
export type ExportConfig = OptionsInput<typeof allOptions>;

/** The same, checked and with the defaults. */
export type ExportOptions = OptionsOutput<typeof allOptions>;

/** An error about the options, which names them as keys or as flags. */
export function exportError(say: (name: (key: keyof ExportOptions) => string) => string): OptionError {
  return new OptionError(allOptions, say);
}

/** Makes the checks that need no run. */
export function parseExportConfig(config: ExportConfig): ExportOptions {
  const options = parseOptions(allOptions, config);
  if (options.merged && options.adapter) {
    throw exportError((name) => `${name("merged")} contradicts ${name("adapter")}. Leave one out.`);
  }
  if (options.output === undefined && options.push === undefined) {
    throw exportError(
      (name) => `${name("output")} is required: a new or empty folder to write. Or give ${name("push")}.`,
    );
  }
  if (options.public && options.push === undefined) {
    throw exportError((name) => `${name("public")} is for the Hub. Add ${name("push")}, or leave it out.`);
  }
  return options;
}
