import { setMaxListeners } from "node:events";
import { supportFitter } from "../batch/annotate.js";
import { withAnySignal } from "../concurrency/signals.js";
import type { ModelHandle } from "../contracts/backend.js";
import { hideSecrets } from "../episodes/blame.js";
import { assemble } from "../episodes/play.js";
import { DEFAULT_ROLE, type EpisodeResult, ownRewardOf, type RecordedTurn } from "../episodes/result.js";
import { buildRewards, type RunEpisodesOptions } from "../episodes/run.js";
import { RunState } from "../episodes/run-state.js";
import { scoreEpisodes, setTotals } from "../episodes/scoring.js";
import { sandboxSupply } from "../episodes/supplies.js";
import { closeSandbox } from "../episodes/tidy.js";
import { responseOf } from "../episodes/turns.js";
import { Watchdog } from "../episodes/watchdog.js";
import type { SequenceImage } from "../images/sequence-image.js";
import { optionScrubber } from "../run/marked-options.js";
import { EpisodeSandbox } from "../sandbox/episode-sandbox.js";
import type { TrafficEpisode, TrafficResponse } from "../traffic/index.js";
import type { Trainer } from "../training/trainer.js";
import { hasFeedback } from "./choose.js";

/** How `@reward` plugins score the episodes that have no feedback. Without `rewards`, none does. */
export type TrafficScoring = Pick<
  RunEpisodesOptions,
  | "rewards"
  | "rewardTimeoutSeconds"
  | "includeThinking"
  | "sandbox"
  | "sandboxLimits"
  | "sandboxConcurrency"
  | "signal"
  | "onWarning"
>;

/** No handle has it, so a recorded logprob is never taken for that of the current weights. */
const SERVED_MODEL_ID = "served";
/** The name of the clients' feedback among an episode's `rewards`. */
const FEEDBACK = "feedback";
const ONE_AT_A_TIME =
  "recorded traffic has no groups, so it gets one episode at a time. If it ranks them, it teaches nothing.";

/** The episodes as a run's own would be, each with the total of its feedback, or else of the rewards. */
export async function scoreTraffic(
  episodes: readonly TrafficEpisode[],
  trainer: Trainer,
  scoring: TrafficScoring,
): Promise<EpisodeResult[]> {
  const { registry, model } = trainer;
  const tasks = episodes.map(({ id, responses }) => ({
    id,
    messages: [...responses[0].choices[0].messages],
    metadata: {},
  }));
  const supply = sandboxSupply(registry, scoring, new Set(tasks));
  const [rewards] = await buildRewards(registry, [scoring.rewards ?? []]);
  const scrub = optionScrubber(registry);
  const warn = RunState.of(registry).warner((text) => scoring.onWarning?.(scrub(text)));
  const watchdog = new Watchdog();
  const maxImageTokens = trainer.getTokenizer().imageProcessor?.maxTokens ?? 0;
  // Scaled to another size, an image would not be the one that the reply was drawn for.
  const hasRoomFor = ({ length }: SequenceImage) => {
    if (length > maxImageTokens) warn(noRoomForImages(maxImageTokens));
    return length <= maxImageTokens;
  };

  const score = async (episode: TrafficEpisode, index: number, signal: AbortSignal) => {
    const task = tasks[index];
    const sandbox = new EpisodeSandbox(supply, task);
    const turns = episode.responses.map((response) => turnOf(response, model, hasRoomFor));
    const result = assemble({ task, sample: 0 }, turns, scoring.includeThinking ?? false, {
      truncated: false,
      sandbox: sandbox.handleFor({ signal, untimed: (wait) => wait }),
      toolUses: [],
    });
    if (hasFeedback(episode)) {
      const total = (episode.feedback?.reward ?? 0) + (ownRewardOf(result, DEFAULT_ROLE) ?? 0);
      result.rewards[FEEDBACK] = Math.min(Math.max(total, -Number.MAX_VALUE), Number.MAX_VALUE);
      setTotals(result, () => result.rewards[FEEDBACK] as number);
    } else if (rewards.length > 0) {
      for (const { name, plugin } of rewards) {
        if (plugin.scoreGroup) warn(`The reward "${name}" has scoreGroup, and ${ONE_AT_A_TIME}`);
      }
      const where = `the episode ${JSON.stringify(episode.id)}`;
      const timeoutSeconds = scoring.rewardTimeoutSeconds ?? 60;
      const context = { rewards, where, watchdog, timeoutSeconds, sandboxOf: () => sandbox, warn };
      await scoreEpisodes([result], context);
      if (result.error) hideSecrets(result.error, [scrub]);
    }
    await closeSandbox(sandbox, warn);
    return result;
  };
  return withAnySignal([scoring.signal], async (signal) => {
    signal.throwIfAborted();
    setMaxListeners(0, signal);
    signal.addEventListener("abort", () => watchdog.abort(signal.reason));
    const results = await Promise.all(episodes.map((episode, index) => score(episode, index, signal)));
    watchdog.throwIfAborted();
    return results;
  });
}

function noRoomForImages(maxImageTokens: number): string {
  if (maxImageTokens === 0) return "Responses to images are left out, since this model reads only text.";
  return (
    `Responses to an image of more than ${maxImageTokens} tokens are left out. ` +
    "Give the --max-image-tokens that they were served with."
  );
}

function turnOf(
  response: TrafficResponse,
  { vocabSize, contextLength }: ModelHandle,
  hasRoomFor: (image: SequenceImage) => boolean,
): RecordedTurn {
  const fit = supportFitter(vocabSize);
  const records = response.choices.map(({ role, frozen, ...record }) => ({
    ...record,
    modelId: SERVED_MODEL_ID,
    tokens: record.tokens.map((token) => ({ ...token, distribution: fit(token.distribution) })),
  }));
  return {
    messages: [...records[0].messages],
    response: responseOf(response.model, records),
    reward: response.feedback?.reward,
    role: DEFAULT_ROLE,
    train: records.every(
      ({ promptTokens, tokens, images = [] }) =>
        promptTokens.length + tokens.length <= contextLength && images.every(hasRoomFor),
    ),
    frozen: false,
    records,
  };
}
