import { randomUUID } from "node:crypto";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { defineConfig, type Plugin } from "vitest/config";

/** A socket that does not exist, so that looking for a sandbox never reaches the machine's own containers. */
const NO_ENGINE = `unix://${fileURLToPath(new URL("no-engine.sock", import.meta.url))}`;

const [SOURCES, DIST] = ["packages/", "dist/"].map((name) => fileURLToPath(new URL(name, import.meta.url)));

/** These scripts compile first. They test what ships, which also loads in half the time of the sources. */
const IS_COMPILED = ["test", "test:full", "test:release"].includes(process.env.npm_lifecycle_event ?? "");

const compiled: Plugin = {
  name: "compiled",
  enforce: "pre",
  async resolveId(source, importer) {
    const id = (await this.resolve(source, importer))?.id;
    return id?.startsWith(SOURCES) ? DIST + id.slice(SOURCES.length).replace(/\.tsx?$/, ".js") : id;
  },
};

export default defineConfig({
  plugins: IS_COMPILED ? [compiled] : [],
  resolve: { alias: { "espalier-rl": `${SOURCES}index.ts` } },
  test: {
    server: { deps: { external: [/\/dist\/.*\.js$/] } },
    env: {
      DOCKER_HOST: NO_ENGINE,
      CONTAINER_HOST: NO_ENGINE,
      // No test may read or change the profiles of whoever runs it.
      XDG_CONFIG_HOME: join(tmpdir(), `espalier-test-config-${randomUUID()}`),
      ESPALIER_PROFILE: "",
      // A GPU would become the default backend of every test that names none.
      ...(!process.env.ESPALIER_TEST_BACKEND && { CUDA_VISIBLE_DEVICES: "-1" }),
    },
    // The default leaves a core idle, which on two cores doubles the time.
    maxWorkers: Math.max(2, availableParallelism() - 1),
    testTimeout: 60_000,
    hookTimeout: 60_000,
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["test/**/*.test.ts"], exclude: ["test/{slow,release}/**"] },
      },
      { extends: true, test: { name: "slow", include: ["test/slow/**/*.test.ts"], testTimeout: 900_000 } },
      {
        extends: true,
        test: { name: "release", include: ["test/release/*.test.ts"], testTimeout: 1_800_000 },
      },
      { extends: true, test: { name: "mutations", include: ["test/mutations/*.ts"], testTimeout: 900_000 } },
    ],
  },
});
