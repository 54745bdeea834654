import { stat } from "node:fs/promises";
import { ChatTokenizer, FolderFiles, TOKENIZER_FOLDER, type Vocabulary } from "../../../core/src/host.js";
import { BoundedCache, messageOf } from "../../../core/src/index.js";
import type { ServedRun } from "../served-run.js";

const KEPT_VOCABULARIES = 4;

/** A run's vocabulary, or why its tokens can only be shown as ids. */
interface LoadedVocabulary {
  readonly vocabulary?: Vocabulary;
  readonly tokenizerProblem?: string;
}

/** The vocabularies of the runs that were looked at lately. A real one takes about a second to load. */
export class Vocabularies {
  private readonly cache = new BoundedCache<Promise<LoadedVocabulary>>(KEPT_VOCABULARIES, () => 1);

  async of(run: ServedRun): Promise<LoadedVocabulary> {
    const folder = await run.locate(TOKENIZER_FOLDER);
    if (!folder) return { tokenizerProblem: `The run has no ${TOKENIZER_FOLDER} folder.` };
    const version = `${(await stat(folder)).mtimeMs} ${folder}`;
    return this.cache.get(version) ?? this.cache.set(version, load(folder));
  }
}

async function load(folder: string): Promise<LoadedVocabulary> {
  const name = `the run's ${TOKENIZER_FOLDER} folder`;
  try {
    const tokenizer = await ChatTokenizer.load(new FolderFiles(folder, name));
    if (tokenizer.hasText) return { vocabulary: tokenizer.vocabulary };
    return { tokenizerProblem: "The model has no tokenizer." };
  } catch (error) {
    return { tokenizerProblem: messageOf(error) };
  }
}
