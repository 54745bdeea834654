import { algorithm, type KeptEpisode, PolicyGradient, type TokenBatch, type Vec } from "espalier-rl";

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);

/** A policy gradient whose baseline is the group's mean reward, with each episode weighed by its length. */
@algorithm("opo", { description: "A baseline weighted by length" })
export class Opo extends PolicyGradient {
  override turnAdvantages(group: readonly KeptEpisode[]): number[][] {
    const lengths = group.map(({ turns }) =>
      sum(turns.map(({ response }) => response.usage.completion_tokens)),
    );
    // From differences, so that equal rewards give exactly 0.
    const advantageOf = (own: number) =>
      sum(group.map(({ reward }, i) => (own - reward) * lengths[i])) / sum(lengths);
    return group.map(({ turns, reward }) => turns.map(() => advantageOf(reward)));
  }

  tokenLoss({ logprobs, advantages }: TokenBatch): Vec {
    return logprobs.mul(advantages).neg();
  }
}
