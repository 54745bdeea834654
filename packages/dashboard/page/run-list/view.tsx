import type { RunEntry, RunList } from "../../wire/runs.js";
import { Empty, Search, Select, SortHeading } from "../controls.js";
import { formatCounted } from "../format.js";
import { href, setParams, useRoute } from "../route.js";
import { RunRow } from "./row.js";

const STATES = ["running", "finished", "stopped", "failed", "died", "unreadable"] as const;

interface Column {
  readonly title: string;
  readonly class?: string;
  /** True if the first click puts the largest first. */
  readonly descends?: boolean;
  sortKey(run: RunEntry): string | number | undefined;
}

const COLUMNS: Readonly<Record<string, Column>> = {
  name: { title: "Run", sortKey: (run) => run.name },
  state: { title: "State", sortKey: (run) => STATES.indexOf(run.state) },
  step: { title: "Progress", class: "runs-medium", descends: true, sortKey: (run) => run.step },
  model: { title: "Model", class: "runs-wide", sortKey: (run) => run.model || undefined },
  algo: { title: "Algorithm", class: "runs-wide", sortKey: (run) => run.algo || undefined },
  reward: { title: "Reward", class: "number", descends: true, sortKey: (run) => run.reward },
  loss: { title: "Loss", class: "number runs-wide", sortKey: (run) => run.loss },
  best: {
    title: "Best eval",
    class: "number runs-medium",
    descends: true,
    sortKey: ({ best }) => best && (best.mode === "min" ? -best.value : best.value),
  },
  started: { title: "Started", class: "number runs-medium", descends: true, sortKey: (run) => run.startedAt },
};

const byText = new Intl.Collator("en", { numeric: true }).compare;

/** The list of runs. */
export function RunsView({ list: { folder, runs } }: { list: RunList }) {
  const { params } = useRoute();
  if (runs.length === 0) return <NoRuns folder={folder} />;
  const query = params.get("q") ?? "";
  const state = STATES.find((each) => each === params.get("state")) ?? "";
  const ticked = params.getAll("run").filter((id) => runs.some((run) => run.id === id));
  const order = params.get("sort") ?? "-started";
  const descends = order.startsWith("-");
  const sortBy = Object.keys(COLUMNS).find((key) => key === order.replace(/^-/, "")) ?? "started";
  const shown = runs
    .filter((run) => matches(run, query) && (!state || run.state === state))
    .sort((a, b) => compare(COLUMNS[sortBy].sortKey(a), COLUMNS[sortBy].sortKey(b), descends));
  const tick = (id: string, isOn: boolean) =>
    setParams({ run: isOn ? [...ticked, id] : ticked.filter((other) => other !== id) });
  return (
    <>
      <div>
        <h1>Runs</h1>
        <p class="muted runs-folder">
          <span role="status">{shown.length < runs.length && `${shown.length} of `}</span>
          {formatCounted(runs.length, "run")} in <code>{folder}</code>
        </p>
      </div>
      <div class="toolbar">
        <Search label="Filter runs" value={query} onChange={(q) => setParams({ q })} />
        <Select
          label="State"
          value={state}
          options={[["", "any"], ...STATES.map((each) => [each, each] as const)]}
          onChange={(value) => setParams({ state: value })}
        />
        <span class="spacer" />
        {ticked.length === 0 ? (
          runs.length > 1 && <span class="muted">Tick runs to compare them</span>
        ) : (
          <a class="button primary" href={href("curves", { run: ticked })}>
            {ticked.length === 1 ? "Show 1 run" : `Compare ${ticked.length} runs`}
          </a>
        )}
      </div>
      <div class="card scrolls">
        <table class="runs">
          <thead>
            <tr>
              <th scope="col">
                <span class="visually-hidden">Compare</span>
              </th>
              {Object.entries(COLUMNS).map(([key, column]) => (
                <SortHeading
                  key={key}
                  class={column.class}
                  order={key !== sortBy ? undefined : descends ? "descending" : "ascending"}
                  onSort={() =>
                    setParams({ sort: (key === sortBy ? !descends : column.descends) ? `-${key}` : key })
                  }
                >
                  {column.title}
                </SortHeading>
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((run) => (
              <RunRow key={run.id} run={run} isTicked={ticked.includes(run.id)} onTick={tick} />
            ))}
          </tbody>
        </table>
        {shown.length === 0 && (
          <Empty title="No run matches">
            <button type="button" onClick={() => setParams({ q: "", state: "" })}>
              Clear the filters
            </button>
          </Empty>
        )}
      </div>
    </>
  );
}

function NoRuns({ folder }: { folder: string }) {
  return (
    <Empty title="No runs yet">
      <p>
        A run appears here as soon as it starts in <code>{folder}</code>
      </p>
      <p>To try one, in that folder:</p>
      <pre>{"espalier init --template tictactoe\nespalier run"}</pre>
      <p>
        If your runs are somewhere else, name their folder: <code>espalier ui path/to/runs</code>
      </p>
    </Empty>
  );
}

function matches({ name, description, model, algo, state }: RunEntry, query: string): boolean {
  const text = [name, description, model, algo, state].join(" ").toLowerCase();
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/** A run that lacks the value comes last either way. */
function compare(a: string | number | undefined, b: string | number | undefined, descends: boolean): number {
  if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
  return (descends ? -1 : 1) * (typeof a === "number" ? a - Number(b) : byText(a, String(b)));
}
