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
  const aliases = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)));
  const resolved = (alias: ts.Symbol) =>
    alias.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(alias) : alias;
  const exported = new Set(aliases.map(resolved));

  /** What a declaration is made of, but for the parts that are exports themselves. */
  const membersOf = (node: ts.Node): readonly ts.NamedDeclaration[] => {
    if (ts.isClassLike(node) || ts.isInterfaceDeclaration(node)) {
      return [
        ...node.members,
        ...(node.heritageClauses ?? []).flatMap(({ types }) => types.flatMap(membersOf)),
      ];
    }
    if (ts.isTypeLiteralNode(node)) return node.members;
    if (ts.isTypeAliasDeclaration(node) || ts.isParenthesizedTypeNode(node)) return membersOf(node.type);
    if (ts.isUnionTypeNode(node) || ts.isIntersectionTypeNode(node)) return node.types.flatMap(membersOf);
    if (!ts.isExpressionWithTypeArguments(node) && !ts.isTypeReferenceNode(node)) return [];
    const named = checker.getSymbolAtLocation(ts.isTypeReferenceNode(node) ? node.typeName : node.expression);
    return named && !exported.has(resolved(named))
      ? (resolved(named).declarations ?? []).flatMap(membersOf)
      : [];
  };

  return aliases.map((alias) => {
    const symbol = resolved(alias);
    const isTypeOnly = alias.declarations.some((declaration) => ts.isTypeOnlyExportDeclaration(declaration));
    return {
      name: alias.name,
      isValue: Boolean(symbol.flags & ts.SymbolFlags.Value) && !isTypeOnly,
      /** Its TSDoc. */
      summary: ts.displayPartsToString(symbol.getDocumentationComment(checker)),
      /** The source file that declares it, from the root. */
      file: symbol.declarations[0]
        .getSourceFile()
        .fileName.replace(/.*\/dist\/(.*)\.d\.ts$/, "packages/$1.ts"),
      /** Its public members, with those that it takes from a type that is not exported. */
      members: symbol.declarations
        .flatMap(membersOf)
        .filter((member) => member.name && ts.isIdentifier(member.name))
        .filter((member) => !(ts.getCombinedModifierFlags(member) & ts.ModifierFlags.Private))
        .map((member) => member.name.getText()),
    };
  });
}
