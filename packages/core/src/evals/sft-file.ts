import type { EpisodeResult } from "../episodes/index.js";
import type { NewFile } from "./new-file.js";
import { passingEpisodes, sftRows } from "./sft-rows.js";
import type { EvalResult } from "./summary.js";

/** The file of `saveSft`. */
export class SftFile {
  private rows = 0;
  private tasks = 0;
  private passing = 0;
  private cutShort = 0;

  constructor(
    private readonly file: NewFile,
    private readonly passThreshold: number,
  ) {}

  /** Adds the best of one task's episodes, if any passes. */
  async add(episodes: readonly EpisodeResult[]): Promise<void> {
    const passing = passingEpisodes(episodes, this.passThreshold);
    // SFT ends every reply with an end token, so one that was cut would teach stopping mid-sentence.
    const whole = passing.filter(({ hitTokenLimit }) => !hitTokenLimit);
    this.passing += passing.length;
    this.cutShort += passing.length - whole.length;
    const best = whole.at(0);
    if (!best) return;
    const rows = sftRows(best);
    await this.file.append(rows);
    this.rows += rows.length;
    this.tasks++;
  }

  /** Gives the file its name, unless it has no rows. */
  async publish(warn: (text: string) => void): Promise<NonNullable<EvalResult["sft"]>> {
    const { rows, tasks, passing, cutShort } = this;
    const { path } = this.file;
    if (cutShort > 0) {
      warn(
        `--save-sft left out ${cutShort} of the ${passing} passing episodes, in which the token limit ` +
          "cut a reply. Raise --max-new-tokens or the agent's max_tokens.",
      );
    }
    if (rows === 0) {
      warn(`${path} was not written: no whole episode reached --pass-threshold ${this.passThreshold}.`);
      return { path, rows, tasks };
    }
    await this.file.publish();
    return { path, rows, tasks };
  }
}
