/** `Map.groupBy`, which Node.js 20 lacks. */
export function groupBy<Item, Key>(items: readonly Item[], keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** The largest group of items, of which there must be some, whose texts differ only in their numbers. */
export function commonest<Item>(items: readonly Item[], textOf: (item: Item) => string): Item[] {
  const kinds = groupBy(items, (item) => textOf(item).replace(/\d+/g, "0"));
  return [...kinds.values()].reduce((most, kind) => (kind.length > most.length ? kind : most));
}
