import { textOf, type Vocabulary } from "../../../core/src/host.js";
import type { Branch, Group, SequenceOutline, Tree } from "../../wire/episodes.js";
import { shortName } from "../../wire/image-names.js";
import { shownImage } from "../images.js";
import { branchesOf, type TreeSequence } from "./branches.js";
import { type LoggedSequence, parseSequences } from "./logged.js";
import type { StepFile } from "./step-file.js";

/** 100 MB of ids and masks. */
const MOST_TOKENS = 20_000_000;
const LABEL_TOKENS = 120;

type Member = TreeSequence & Pick<LoggedSequence, "images">;

/** How to read a group's tree. */
interface TreeSettings {
  /** The episode that is being looked at, which is in the tree however large the group is. */
  readonly line: number;
  /** The roles that have an adapter of their own. */
  readonly adapters: readonly unknown[];
  readonly vocabulary?: Vocabulary;
  readonly signal: AbortSignal;
}

/** The prefix tree over all of a group's sequences. */
export async function readTree(file: StepFile, group: Group, settings: TreeSettings): Promise<Tree> {
  const outlines: SequenceOutline[] = [];
  const sequences: Member[] = [];
  const imageNumbers = new Map<string, number>();
  let heldTokens = 0;
  let omitted = 0;
  for (const { line } of group.members) {
    settings.signal.throwIfAborted();
    const fits = heldTokens < MOST_TOKENS || line === settings.line;
    const logged = fits ? parseSequences(await file.line(line)) : undefined;
    if (!logged) omitted++;
    for (const [index, { role, tokens, promptMask, images }] of (logged ?? []).entries()) {
      const loss = new Uint8Array(tokens.length).map((_, at) => (promptMask[at] ? 0 : 1));
      outlines.push({
        line,
        index,
        role,
        length: tokens.length,
        lossTokens: loss.reduce((a, b) => a + b, 0),
      });
      const adapter = settings.adapters.includes(role) ? role : undefined;
      const keys = new Int32Array(tokens);
      // Every image has the same ids. As in the engine, a negative number for its first tells them apart.
      for (const { start, url, width, height } of images ?? []) {
        const key = `${width} ${height} ${url}`;
        const number = imageNumbers.get(key) ?? -1 - imageNumbers.size;
        imageNumbers.set(key, number);
        keys[start] = number;
      }
      sequences.push({ tokens: keys, loss, adapter, images });
      heldTokens += tokens.length;
    }
  }
  const branches = branchesOf(sequences).map((branch) => ({
    ...branch,
    text: labelOf(branch, sequences[branch.sequences[0]], settings.vocabulary),
  }));
  return { sequences: outlines, branches, omitted };
}

function labelOf({ start, end }: Branch, { tokens, images }: Member, vocabulary?: Vocabulary): string {
  const pieces: string[] = [];
  let at = start;
  while (at < end && pieces.length < LABEL_TOKENS) {
    const image = images?.find((each) => each.start === at);
    if (image) pieces.push(`[${shortName(shownImage(image.url).file)}]`);
    else pieces.push(vocabulary ? (vocabulary.bytes[tokens[at]] ?? "") : `${tokens[at]}`);
    at += image?.length ?? 1;
  }
  const text = vocabulary ? textOf(pieces.join("")) : pieces.join(" ");
  return at < end ? `${text}…` : text;
}
