import { sealBuiltins } from "./core/src/registry/declarations.js";
import "./backends/src/index.js";
import "./loggers/src/index.js";
import * as espalier from "./index.js";

export * from "./agents/src/index.js";
export * from "./algorithms/src/index.js";
export { formatProfile } from "./cli/src/profile-table.js";
export * from "./core/src/index.js";
export * from "./models/src/index.js";
export * from "./rewards/src/index.js";

// Imports run first, so every plugin package above has registered its plugins by now.
sealBuiltins("espalier-rl", espalier);
