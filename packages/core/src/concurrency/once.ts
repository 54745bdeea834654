/** Starts `make` once for a key, and forgets the attempt if it fails. */
export function once<Key, T>(made: Map<Key, Promise<T>>, key: Key, make: () => Promise<T>): Promise<T> {
  const promise = made.get(key) ?? make();
  if (made.has(key)) return promise;
  made.set(key, promise);
  promise.catch(() => made.delete(key));
  return promise;
}
