import fc from "fast-check";

const SCALARS = [undefined, null, true, 0, -1, 0.5, 2 ** 32 - 2, 1e15, "", "a", "(", "$&", "__proto__"];

/** Copies of a JSON value in which one to three parts are removed or replaced, at any depth. */
export function mutatedJson(sound: unknown, more: readonly unknown[] = []): fc.Arbitrary<unknown> {
  const replacement = fc.constantFrom<unknown>(...SCALARS, [], {}, [null], [[]], ...more);
  const path = fc.array(fc.noBias(fc.nat()), { minLength: 1, maxLength: 7 });
  return fc
    .array(fc.tuple(path, replacement), { minLength: 1, maxLength: 3 })
    .map((changes) => changes.reduce((value, [choices, put]) => replaced(value, choices, put), sound));
}

function replaced(value: unknown, [choice, ...rest]: readonly number[], put: unknown): unknown {
  if (choice === undefined || typeof value !== "object" || value === null) return put;
  const entries = Object.entries(value);
  if (entries.length === 0) return put;
  const [key, member] = entries[choice % entries.length];
  return Object.assign(Array.isArray(value) ? [...value] : { ...value }, {
    [key]: replaced(member, rest, put),
  });
}
