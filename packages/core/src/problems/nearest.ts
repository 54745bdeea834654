/** The known name that was probably meant by a wrong one, whatever its case and word separators. */
export function nearest(wrong: string, known: readonly string[]): string | undefined {
  const plain = (name: string) => name.toLowerCase().replace(/[-_ ]/g, "");
  const typed = plain(wrong);
  const most = Math.min(3, wrong.length / 3);
  const ranked = known
    .filter((name) => Math.abs(plain(name).length - typed.length) <= most)
    .map((name) => ({ name, distance: editDistance(typed, plain(name)) }));
  const [best] = ranked.sort((a, b) => a.distance - b.distance);
  return best && best.distance <= most ? best.name : undefined;
}

/** Swapping two neighbours counts as one edit. */
function editDistance(a: string, b: string): number {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const swap = i > 0 && a[i] === b[j - 1] && a[i - 1] === b[j] ? rows[i - 1][j - 1] + 1 : Infinity;
      row.push(Math.min(row[j] + 1, rows[i][j + 1] + 1, rows[i][j] + (a[i] === b[j] ? 0 : 1), swap));
    }
    rows.push(row);
  }
  return rows[a.length][b.length];
}
