import { afterAll, vi } from "vitest";
import { KEY, StandIn } from "../../support/tinker/stand-in.js";

// The suite that every backend runs. `npm run check:tinker` runs the same files against a real server.
const server = await StandIn.start("skyrl");
afterAll(() => server.close());
vi.stubEnv("ESPALIER_TEST_BACKEND", "tinker");
vi.stubEnv("TINKER_BASE_URL", server.url);
vi.stubEnv("TINKER_API_KEY", KEY);
await import("../conformance.test.js");
await import("../conformance-adapters.test.js");
