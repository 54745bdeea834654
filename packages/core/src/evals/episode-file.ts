import type { EpisodeGroup } from "../episodes/index.js";
import { episodeLines, type LineSettings } from "../run/episode-line.js";
import { withImagesStored } from "../run/logged-images.js";
import type { NewFile } from "./new-file.js";

/** Writes an evaluation's episodes as a training step's are written, without advantages or sequences. */
export class EpisodeFile {
  private groups = 0;
  private left: number;

  constructor(
    private readonly file: NewFile,
    private readonly settings: Pick<LineSettings, "scrub" | "most">,
    /** The run that stores the images. Without one, they stay in the lines. */
    private readonly runPath?: string,
  ) {
    this.left = typeof settings.most === "number" ? settings.most : Infinity;
  }

  /** Adds the next tasks' episodes. */
  async add(groups: readonly EpisodeGroup[]): Promise<void> {
    const episodes = groups.flatMap((group) =>
      group.episodes.map((result) => ({ result, advantage: null, sequences: [] })),
    );
    const lines = episodeLines(episodes, { ...this.settings, most: this.left, firstGroup: this.groups });
    this.groups += groups.length;
    this.left -= lines.length;
    await this.file.append(this.runPath ? await withImagesStored(this.runPath, lines) : lines);
  }
}
