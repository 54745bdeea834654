/** A length of time in its two largest units, such as `3m 05s`. */
export function formatDuration(seconds: number): string {
  const whole = Math.round(seconds);
  const part = (unit: number, limit: number) => String(Math.floor(whole / unit) % limit).padStart(2, "0");
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${part(1, 60)}s`;
  if (whole < 86_400) return `${Math.floor(whole / 3600)}h ${part(60, 60)}m`;
  return `${Math.floor(whole / 86_400)}d ${part(3600, 24)}h`;
}

/** A count in a few characters, such as `12.3k`. */
export function formatCount(count: number): string {
  if (count < 999.5) return count.toFixed(0);
  return count < 999_950 ? `${(count / 1e3).toFixed(1)}k` : `${(count / 1e6).toFixed(1)}M`;
}

/** A count with its noun, such as `1 row` or `1,024 rows`. */
export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

/** A size in decimal units, such as `269.1 MB`. */
export function formatBytes(bytes: number): string {
  if (bytes < 1e6) return `${(bytes / 1e3).toFixed(1)} kB`;
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(2)} GB`;
}

/** Rows of cells as aligned columns. */
export function formatColumns(rows: readonly (readonly string[])[]): string {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const line = (row: readonly string[]) => row.map((cell, column) => cell.padEnd(width(column))).join("  ");
  return rows.map((row) => line(row).trimEnd()).join("\n");
}
