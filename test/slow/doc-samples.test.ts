import { join } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { codeBlocks, PAGES, ROOT, readPage } from "../support/doc-pages.js";
import { publicExports } from "../support/public-exports.js";

const CONTEXT = "test/support/sample-context.ts";
const OPTIONS: ts.CompilerOptions = {
  ...ts.convertCompilerOptionsFromJson(JSON.parse(readPage("tsconfig.json")).compilerOptions, ROOT).options,
  noEmit: true,
  noImplicitOverride: false,
  declaration: false,
  incremental: false,
  rootDir: ROOT,
  outDir: undefined,
  tsBuildInfoFile: undefined,
};

/** Imports, on one line, whatever a fragment mentions and does not declare. */
function importsFor(fragment: string, packageNames: string[]): string {
  const declared = Array.from(
    fragment.matchAll(/^(?:export )?(?:const|let|class) (\w+)/gm),
    ([, name]) => name,
  );
  const wanted = (names: string[]) =>
    names.filter((name) => !declared.includes(name) && new RegExp(`\\b${name}\\b`).test(fragment)).join(", ");
  const contextNames = Array.from(readPage(CONTEXT).matchAll(/declare const (\w+)/g), ([, name]) => name);
  const context = `import { ${wanted(contextNames)} } from "./${CONTEXT.replace(/ts$/, "js")}";`;
  return `import OpenAI from "openai"; import { ${wanted(packageNames)} } from "espalier-rl"; ${context}`;
}

/** The errors in some samples, each as `page:line: text`. */
function errorsIn(samples: { page: string; line: number; code: string }[]): string[] {
  const names = publicExports();
  const files = new Map(
    samples.map((sample, i) => {
      const imports = /^import /m.test(sample.code)
        ? ""
        : importsFor(
            sample.code,
            names.map(({ name }) => name),
          );
      const types = names.filter(({ isValue }) => !isValue).map(({ name }) => name);
      const typed = imports.replace(new RegExp(`\\b(${types.join("|")})\\b`, "g"), "type $1");
      return [join(ROOT, `sample-${i}.ts`), { ...sample, source: `${typed}\n${sample.code}` }];
    }),
  );
  const host = ts.createCompilerHost(OPTIONS);
  const { readFile } = host;
  host.readFile = (path) => files.get(path)?.source ?? readFile(path);
  const program = ts.createProgram([...files.keys()], OPTIONS, host);
  return [...files].flatMap(([path, { page, line }]) => {
    const file = program.getSourceFile(path);
    return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)].map(
      (error) => {
        const at = line + file.getLineAndCharacterOfPosition(error.start).line - 1;
        return `${page}:${at}: ${ts.flattenDiagnosticMessageText(error.messageText, "\n")}`;
      },
    );
  });
}

test("every TypeScript sample in the docs compiles against the built package, in strict mode", () => {
  const samples = PAGES.flatMap((page) => codeBlocks(page, "ts").map((block) => ({ page, ...block })));
  expect(samples.length).toBeGreaterThan(35);
  const wrong = { page: "wrong.md", line: 7, code: "await trainer.train(batch);\n" };
  expect(errorsIn([...samples, wrong])).toEqual([expect.stringMatching(/^wrong.md:7: Expected 2/)]);
});
