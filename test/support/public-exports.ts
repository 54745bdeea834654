import { join } from "node:path";
import ts from "typescript";
import { ROOT } from "./doc-pages.js";

/** What `espalier-rl` exports, read from its built declarations. */
export function publicExports() {
  const entry = join(ROOT, "dist/index.d.ts");
  const host = ts.createCompilerHost({});
  // Only the package's own declarations are needed, and its libraries' take seconds to read.
  const { fileExists } = host;
  host.fileExists = (path) => !path.includes("/node_modules/") && fileExists(path);
  const program = ts.createProgram([entry], { module: ts.ModuleKind.NodeNext, noLib: true, types: [] }, host);
  const checker = program.getTypeChecker();
  return checker
    .getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)))
    .map((alias) => {
      const symbol = alias.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(alias) : alias;
      const isTypeOnly = alias.declarations.some((declaration) =>
        ts.isTypeOnlyExportDeclaration(declaration),
      );
      return {
        name: alias.name,
        isValue: Boolean(symbol.flags & ts.SymbolFlags.Value) && !isTypeOnly,
        /** Its TSDoc. */
        summary: ts.displayPartsToString(symbol.getDocumentationComment(checker)),
        /** The source file that declares it, from the root. */
        file: symbol.declarations[0]
          .getSourceFile()
          .fileName.replace(/.*\/dist\/(.*)\.d\.ts$/, "packages/$1.ts"),
        /** The public members that a class or an interface declares itself. */
        members: symbol.declarations
          .flatMap((declaration) =>
            ts.isClassLike(declaration) || ts.isInterfaceDeclaration(declaration) ? declaration.members : [],
          )
          .filter((member) => member.name && ts.isIdentifier(member.name))
          .filter((member) => !(ts.getCombinedModifierFlags(member) & ts.ModifierFlags.Private))
          .map((member) => member.name.text),
      };
    });
}
