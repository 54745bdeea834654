import { mkdir, readFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { writeAtomically } from "../../../../core/src/index.js";
import { libraryRoot, PACKAGE_ROOT } from "../../installation.js";
import { configJsonSchema } from "../../project/config/json-schema.js";

/** The folder in a project for what depends on the machine and on Espalier's version. */
const EDITOR_FOLDER = ".espalier";

/** A project's own `tsconfig.json`, which holds no path of the machine and so can be committed. */
export const PROJECT_TSCONFIG = `{
  "extends": "./${EDITOR_FOLDER}/tsconfig.json",
  "exclude": ["runs", "node_modules"]
}
`;

/** What an editor needs to check a project's TypeScript and its `config.yml`, by name in the project. */
export function editorFiles(): Map<string, string> {
  const json = (value: object) => `${JSON.stringify(value, null, 2)}\n`;
  return new Map([
    [`${EDITOR_FOLDER}/.gitignore`, "# Espalier writes this folder, and keeps it up to date.\n*\n"],
    [`${EDITOR_FOLDER}/config.schema.json`, json(configJsonSchema())],
    [`${EDITOR_FOLDER}/tsconfig.json`, json({ compilerOptions: compilerOptions() })],
  ]);
}

/** Brings the editor's files up to date after a clone or an upgrade, in a project that refers to them. */
export async function refreshEditorFiles(dir: string, configFile = "config.yml"): Promise<void> {
  const read = (name: string) => readFile(resolve(dir, name), "utf8").catch(() => "");
  const referrers = await Promise.all(["tsconfig.json", configFile].map(read));
  if (!referrers.some((text) => text.includes(`${EDITOR_FOLDER}/`))) return;
  try {
    await mkdir(join(dir, EDITOR_FOLDER), { recursive: true });
    for (const [name, text] of editorFiles()) {
      if ((await read(name)) !== text) await writeAtomically(join(dir, name), [Buffer.from(text)]);
    }
  } catch {
    // Only an editor reads them, so a project on a read-only disk must still run.
  }
}

/** Matches how plugin files are loaded: these four libraries are Espalier's own copies, wherever the file is. */
function compilerOptions(): object {
  const [openai, zod, tsyringe] = ["openai", "zod", "tsyringe"].map(libraryRoot);
  return {
    target: "ES2022",
    lib: ["ES2023"],
    module: "ESNext",
    moduleResolution: "Bundler",
    moduleDetection: "force",
    allowImportingTsExtensions: true,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
    useDefineForClassFields: false,
    isolatedModules: true,
    strict: true,
    skipLibCheck: true,
    noEmit: true,
    types: ["node"],
    typeRoots: [dirname(libraryRoot("@types/node"))],
    paths: {
      "espalier-rl": [join(PACKAGE_ROOT, "dist/index.d.ts")],
      openai: [join(openai, "index.d.mts")],
      "openai/*": [join(openai, "*.d.mts")],
      zod: [join(zod, "index.d.cts")],
      "zod/*": [join(zod, "*/index.d.cts")],
      tsyringe: [tsyringe],
    },
  };
}
