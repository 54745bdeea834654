import { existsSync, readdirSync, readFileSync } from "node:fs";

/** The shell that every POSIX system has. */
export const SHELL = "/bin/sh";

// The watcher is reaped here, since a container may have no init to do it. Once Espalier is gone, it first
// kills this script, which would otherwise kill it before it had finished.
const SUPERVISOR = `
trap : TERM
(trap '' TERM; read -r _ <&3; kill -s KILL $$; kill -s TERM 0; sleep 1; kill -s KILL 0) >/dev/null 2>&1 &
watcher=$!
(exec "$@" 3<&-)
status=$?
{ kill -s KILL $watcher; wait $watcher; } 2>/dev/null
exit $status`;

/**
 * Wraps a program so that its process group ends when Espalier does, even by SIGKILL. Start it detached,
 * with a pipe as descriptor 3: the pipe's closing is the sign.
 */
export function supervised(argv: readonly string[]): [file: string, args: string[]] {
  return [SHELL, ["-c", SUPERVISOR, "sh", ...argv]];
}

interface ProcessEntry {
  readonly pid: number;
  readonly parent: number;
  readonly group: number;
  readonly session: number;
}

/**
 * The process groups of a session's members and of their descendants, which may have started sessions
 * of their own, as an MCP client's servers do. Without /proc, only the leader's group is known.
 */
export function groupsUnder(leader: number): number[] {
  const all = existsSync("/proc/self/stat") ? readdirSync("/proc").flatMap(describeProcess) : [];
  const tree = new Set(all.filter(({ session }) => session === leader));
  for (const member of tree) {
    for (const entry of all) if (entry.parent === member.pid) tree.add(entry);
  }
  // A group outside this PID namespace reads as 0, which to kill() means our own.
  return [...new Set([leader, ...[...tree].map(({ group }) => group)])].filter((group) => group > 1);
}

/** Signals every process in some groups. */
export function signalGroups(groups: readonly number[], signal: NodeJS.Signals): void {
  for (const group of groups) {
    try {
      process.kill(-group, signal);
    } catch {
      // The group has already ended.
    }
  }
}

function describeProcess(name: string): ProcessEntry[] {
  if (!/^\d+$/.test(name)) return [];
  try {
    const stat = readFileSync(`/proc/${name}/stat`, "latin1");
    // The program's name, in parentheses, may itself hold spaces and parentheses.
    const [, parent, group, session] = stat
      .slice(stat.lastIndexOf(")") + 2)
      .split(" ", 4)
      .map(Number);
    return [{ pid: Number(name), parent, group, session }];
  } catch {
    return [];
  }
}
