const seed = Number(process.env.ESPALIER_FUZZ_SEED ?? 1);
const scale = Number(process.env.ESPALIER_FUZZ_SCALE ?? 1);

/** fast-check's parameters for a fuzz test: `runs` cases from a fixed seed, unless the environment asks for others. */
export const fuzzing = (runs: number) => ({ seed, numRuns: Math.ceil(runs * scale) });
