import { describeProblem, type HostHooks } from "../../../core/src/host.js";
import { checkTraining, type Problem, ProblemsError } from "../../../core/src/index.js";
import { problemsOf } from "../errors.js";
import type { Project } from "./load.js";

/** What `run --check` finds. */
export interface ProjectCheck {
  readonly problems: readonly Problem[];
  /** Absent if the rows could not be read. */
  readonly rows?: number;
  readonly totalSteps?: number;
  /** What was left unchecked. */
  readonly notes: readonly string[];
}

/** Adds the problems of a project's options, rows and names to those that reading it has shown. */
export async function checkProject(
  { project, problems }: { project?: Project; problems: readonly Problem[] },
  hooks: HostHooks,
): Promise<ProjectCheck> {
  if (!project) return { problems, notes: ["The rows are checked once these problems are mended."] };
  // No model is opened, so the first one's check holds for all.
  const own: HostHooks = { ...hooks, registry: project.registry };
  const { problems: later, rows, totalSteps, notes } = await checkTraining(project.configs[0], own);
  const all = [...problems, ...problemsOf(project.locate(new ProblemsError(later)))];
  const distinct = new Map(all.map((problem) => [describeProblem(problem), problem]));
  return { problems: [...distinct.values()], rows, totalSteps, notes };
}
