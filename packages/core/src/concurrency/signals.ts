/** Runs `work` with a signal that follows all of these, and leaves no listener behind. */
export async function withAnySignal<T>(
  signals: readonly (AbortSignal | undefined)[],
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const sources = signals.filter((signal) => signal !== undefined);
  const abort = () => controller.abort(sources.find((source) => source.aborted)?.reason);
  for (const source of sources) source.addEventListener("abort", abort);
  if (sources.some((source) => source.aborted)) abort();
  try {
    return await work(controller.signal);
  } finally {
    for (const source of sources) source.removeEventListener("abort", abort);
  }
}

/** Settles as `wait` does, unless the signal aborts first. */
export function unlessAborted<T>(wait: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    wait.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
