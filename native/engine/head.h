#pragma once

#include "engine/parameter.h"

namespace espalier {

/// The next-token distributions that a pass asks about. A node may have several.
struct Queries {
  /// Each query's node, as a row of the pass.
  std::vector<int32_t> rows;
  std::vector<Distribution> distributions;
  std::vector<uint32_t> supportWords;
};

/// The tokens to score, grouped by query. With gradients, the pass also runs backward.
struct Targets {
  /// Query `i` owns the targets from `first[i]` up to `first[i + 1]`.
  std::vector<int32_t> first;
  std::vector<int32_t> tokens;
  std::vector<float> dLogprobs;
  std::vector<float> dEntropy;

  bool hasGradients() const { return !dLogprobs.empty(); }
};

struct Scores {
  std::vector<float> logprobs;
  std::vector<float> entropy;
};

/// The outputs of `kernel::Sample`, for every query. `kept` is empty if no draw narrows.
struct Samples {
  std::vector<int32_t> tokens;
  Scores scores;
  std::vector<uint32_t> kept;
  std::vector<int32_t> topIds;
  std::vector<float> topLogprobs;
};

/// Turns hidden states into samples or logprobs, a chunk of queries at a time, so that the logits of a whole
/// pass never exist. Where a replica's ranks share the vocabulary out, each computes its own logits, and all
/// then work on the whole rows.
class Head {
 public:
  /// `shares` is `Graph::headShares`.
  Head(Device& device, Ranks& ranks, Parameter& weight, std::vector<int64_t> shares);

  /// These throw unless the arguments are safe to run on a pass of `rows` nodes.
  void check(const Queries& queries, int64_t rows) const;
  void check(const Queries& queries, std::span<const Draw> draws, int64_t topCount) const;
  void check(const Queries& queries, const Targets& targets) const;

  Samples sample(const Matrix& hidden, const Queries& queries, std::span<const Draw> draws, int64_t topCount);
  /// Queues the scoring. If the targets have gradients, it adds to `dHidden` and to a trainable weight's.
  void score(const Matrix& hidden, const Queries& queries, const Targets& targets, const Matrix& dHidden);
  /// Waits for the device, and returns the scores that were last queued.
  Scores readScores(int64_t count) const { return {logprobs_.read(count), entropy_.read(count)}; }
  int64_t chunkRows() const { return device_.headRows(vocabSize()); }
  /// The most logits that it holds at once.
  int64_t logitsPerChunk() const { return chunkRows() * vocabSize() * (shares_.empty() ? 1 : 2); }
  void releaseLogits() {
    logits_.clear();
    parts_.clear();
    dLogits_.clear();
  }

 private:
  template <class Use>
  void forEachChunk(const Matrix& hidden, const Queries& queries, const Use& use);
  void computeLogits(const Matrix& inputs, const Matrix& logits);
  /// The columns of this rank's tokens.
  Matrix ownShareOf(const Matrix& dLogits);
  int64_t vocabSize() const { return firstTokens_.back(); }
  int64_t maskWords() const { return divideUp(vocabSize(), 32); }

  Device& device_;
  Ranks& ranks_;
  Parameter& weight_;
  std::vector<int64_t> shares_;
  /// Each share's first token, and then the size of the vocabulary.
  std::vector<int64_t> firstTokens_{0};
  /// Each rank's logits, with padding that is sent too.
  Buffer<float> parts_{device_};
  Buffer<float> inputs_{device_, 0, Usage::working};
  Buffer<float> dInputs_{device_, 0, Usage::working};
  Buffer<float> logits_{device_, 0, Usage::working};
  Buffer<float> dLogits_{device_, 0, Usage::working};
  Buffer<int32_t> rows_{device_};
  Buffer<Distribution> distributions_{device_};
  Buffer<uint32_t> supportWords_{device_};
  Buffer<Draw> draws_{device_};
  Buffer<int32_t> firstTargets_{device_};
  Buffer<int32_t> tokens_{device_};
  Buffer<float> logprobs_{device_};
  Buffer<float> entropy_{device_};
  Buffer<float> dLogprobs_{device_};
  Buffer<float> dEntropy_{device_};
  Buffer<uint32_t> kept_{device_};
  Buffer<int32_t> topIds_{device_};
  Buffer<float> topLogprobs_{device_};
};

}  // namespace espalier
