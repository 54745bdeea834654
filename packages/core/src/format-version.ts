import { z } from "zod";
import { InputError } from "./errors.js";

/** Refuses a file's JSON if its `formatVersion` is above `newest`. It looks for no other fault. */
export function refuseNewerFormat(json: unknown, path: string, newest: number): void {
  const version = z.object({ formatVersion: z.number() }).safeParse(json).data?.formatVersion;
  if (version === undefined || version <= newest) return;
  throw new InputError(
    `${path} is from a newer Espalier: it has format version ${version}, and this one reads up to ` +
      `${newest}. Upgrade this one.`,
  );
}
