import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { inject } from "tsyringe";
import { z } from "zod";
import {
  type CheckTasksContext,
  type Episode,
  InputError,
  openModel,
  PluginOptions,
  Registry,
  type Reward,
  requireClassifier,
  reward,
  type Task,
  Trainer,
} from "../../core/src/index.js";

const options = z.object({
  ckpt: z
    .string()
    .min(1)
    .optional()
    .describe("A sequence classifier whose score is a reward")
    .meta({ flag: "reward-ckpt", value: "MODEL", needs: "values" }),
  tooLong: z
    .enum(["fail", "keep-end"])
    .default("fail")
    .describe("For a conversation past the reward model's context: fail or keep-end"),
});

/** Scores each conversation with a Hugging Face sequence classifier, under that model's own chat template. */
@reward("reward-model", { options, description: "The score of the sequence classifier --reward-ckpt" })
export class RewardModel implements Reward {
  /** Its time goes to loading and running a model, which may wait its turn behind sampling. */
  readonly timeoutSeconds = Number.POSITIVE_INFINITY;
  private readonly path: string;
  private checked?: Promise<void>;

  constructor(
    @inject(PluginOptions) private readonly settings: z.output<typeof options>,
    @inject(Registry) private readonly registry: Registry,
    @inject(Trainer) private readonly trainer: Trainer,
  ) {
    if (settings.ckpt === undefined) {
      throw new InputError("It needs a sequence classifier. Name one with --reward-ckpt.");
    }
    this.path = settings.ckpt;
  }

  async checkTasks(_: readonly Task<unknown>[], { offline }: CheckTasksContext): Promise<void> {
    if (this.trainer.isHosted) {
      throw new InputError("--reward-ckpt runs on the policy's backend, which a hosted model does not have.");
    }
    if (offline && !existsSync(this.path)) return;
    this.checked ??= this.checkModel();
    await this.checked;
  }

  /** Runs before the policy loads, so a wrong model costs no time. */
  private async checkModel(): Promise<void> {
    const given = `--reward-ckpt ${this.path}`;
    const source = await openModel(this.path, this.registry).catch((error: unknown) => {
      throw error instanceof InputError ? new InputError(`${given}: ${error.message}`) : error;
    });
    requireClassifier(source, given);
    const { files, graph } = source;
    const vocabularies = ["tokenizer.json", "vocab.json", "tiktoken.model"].map((file) =>
      files.readText(file),
    );
    if ((await Promise.all(vocabularies)).every((text) => text === undefined)) {
      throw new InputError(`${given} has no tokenizer.json. Save its tokenizer into that folder.`);
    }
    // A Hub model's weights are left to the Trainer, which shows their download and can cancel it.
    if (isAbsolute(files.location ?? "")) await (await files.openWeights(graph)).close();
  }

  /** A group is scored at once, so that the prompt which it shares is computed once. */
  async scoreGroup(episodes: Episode[]): Promise<(number | null)[]> {
    const answered = episodes.filter(({ turns }) => turns.length > 0);
    if (answered.length === 0) return episodes.map(() => null);
    const classifier = await this.trainer.classifier(this.path);
    const scores = await classifier.score(
      answered.map(({ messages }) => {
        const tokens = classifier.tokenizer.encodeChat(messages, { addGenerationPrompt: false });
        return this.fit(tokens, classifier.contextLength);
      }),
    );
    return episodes.map((episode) => scores[answered.indexOf(episode)] ?? null);
  }

  /** A long episode fails its whole group: left out alone, a bad reply could escape its score. */
  private fit(tokens: number[], contextLength: number): number[] {
    if (tokens.length <= contextLength) return tokens;
    if (this.settings.tooLong === "keep-end") return tokens.slice(-contextLength);
    throw new InputError(
      `A conversation has ${tokens.length} tokens, and ${this.path} takes ${contextLength}. ` +
        "Lower --max-new-tokens, or score its end alone with --option reward-model.tooLong=keep-end.",
    );
  }
}
