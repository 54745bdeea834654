/** The import rules. The chief one is that a built-in plugin can do nothing that a user's plugin cannot. */
module.exports = {
  forbidden: [
    {
      name: "core-stands-alone",
      severity: "error",
      from: { path: "^packages/core/" },
      to: { path: "^(packages|dist)/", pathNot: "^packages/core/" },
    },
    {
      name: "plugins-import-only-the-entry-of-core",
      severity: "error",
      from: { path: "^packages/([^/]+)/", pathNot: "^packages/(core|cli|dashboard)/" },
      to: { path: "^(packages|dist)/", pathNot: ["^packages/$1/", "^packages/core/src/index\\.ts$"] },
    },
    {
      name: "the-hosts-import-only-the-two-entries-of-core",
      severity: "error",
      from: { path: "^packages/(cli|dashboard)/" },
      to: { path: "^packages/core/", pathNot: "^packages/core/src/(index|host)\\.ts$" },
    },
    {
      name: "the-page-imports-only-what-is-served",
      severity: "error",
      from: { path: "^packages/dashboard/(page|wire)/" },
      to: { pathNot: ["^packages/dashboard/(page|wire)/", "^node_modules/(preact|uplot)/"] },
    },
    {
      name: "examples-import-only-the-package",
      severity: "error",
      from: { path: "^(examples|templates)/" },
      to: { path: "^(packages|dist)/", pathNot: "^dist/index\\." },
    },
    {
      name: "no-development-dependencies",
      severity: "error",
      // These examples show other libraries, which their users install.
      from: { pathNot: "^examples/frameworks/" },
      to: { dependencyTypes: ["npm-dev", "npm-no-pkg"] },
    },
  ],
  options: {
    doNotFollow: { path: "^(node_modules|dist)/" },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["import", "node", "default"] },
  },
};
