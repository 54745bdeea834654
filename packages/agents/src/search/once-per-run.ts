/** Shares what `build` makes among a run's instances of a tool, which are all given one options object. */
export function oncePerRun<Options extends object, Shared>(
  build: (options: Options) => Shared,
): (options: Options) => Shared {
  const built = new WeakMap<Options, Shared>();
  return (options) => {
    const shared = built.get(options) ?? build(options);
    built.set(options, shared);
    return shared;
  };
}
