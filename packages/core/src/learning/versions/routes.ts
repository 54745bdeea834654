import { errorCode } from "../../atomic-file.js";
import { ApiError } from "../../proxy/api-error.js";
import type { Route } from "../../serving/contracts.js";
import { DamagedVersion, UnavailableVersion, type Version } from "./catalog.js";

interface Rollable {
  list(): Version[];
  rollback(to?: number): Promise<Version>;
}

/** `GET /v1/versions` and `POST /v1/versions/rollback`. */
export function versionRoutes(versions: Rollable): Route[] {
  const list = () => ({ object: "list", data: versions.list().map(versionObject) });
  const rollback: Route["answer"] = async ({ body, query }) => {
    const wanted = wantedVersion(body, query);
    try {
      return versionObject(await versions.rollback(wanted));
    } catch (error) {
      throw rollbackError(error);
    }
  };
  return [
    { method: "GET", path: "/v1/versions", answer: list },
    { method: "POST", path: "/v1/versions/rollback", answer: rollback },
  ];
}

/** A fault on disk is not the client's, and its message has the server's paths. */
function rollbackError(error: unknown): ApiError {
  if (error instanceof UnavailableVersion)
    return new ApiError(404, "version_not_found", error.message, "version");
  if (error instanceof DamagedVersion) {
    const message = "That version's weights are missing or have changed. Choose another.";
    return new ApiError(500, "version_damaged", message, "version");
  }
  const code = errorCode(error);
  if (code === undefined) return ApiError.from(error, "version");
  return new ApiError(500, "storage_error", `The store of versions failed (${code}).`);
}

/** A misplaced number must not pass for "the one before". */
function wantedVersion(
  { version, ...rest }: Record<string, unknown>,
  query: URLSearchParams,
): number | undefined {
  const [stray] = [...Object.keys(rest), ...query.keys()].map((name) => name.slice(0, 100));
  if (stray !== undefined) {
    const message = `Unknown parameter: ${JSON.stringify(stray)}. Give only "version", in the body.`;
    throw new ApiError(400, "unknown_parameter", message, stray);
  }
  if (version === undefined || (typeof version === "number" && Number.isSafeInteger(version))) return version;
  throw new ApiError(
    400,
    "invalid_type",
    '"version" must be the number of a version, or be left out.',
    "version",
  );
}

/** In the manner of OpenAI's objects. Where the server keeps its files is not its clients' business. */
function versionObject({
  number,
  status,
  fingerprint,
  weightVersion,
  parent,
  createdAt,
  episodes,
  gate,
}: Version) {
  return {
    object: "version",
    version: number,
    status,
    system_fingerprint: fingerprint,
    weight_version: weightVersion,
    parent: parent ?? null,
    created: Math.floor(Date.parse(createdAt) / 1000),
    episodes: episodes ?? null,
    gate: gate
      ? {
          reward: gate.reward ?? null,
          live_reward: gate.liveReward ?? null,
          episodes: gate.episodes ?? null,
          reason: gate.reason ?? null,
        }
      : null,
  };
}
