#include "engine/head.h"

#include <algorithm>
#include <cmath>

#include "engine/check.h"

namespace espalier {

namespace {

constexpr int64_t kMostTopLogprobs = 1024;

bool supports(const Distribution& distribution, std::span<const uint32_t> words, int32_t token) {
  if (distribution.supportSize == Distribution::kEverything) return true;
  const auto support = words.subspan(distribution.supportOffset);
  if (distribution.supportSize == Distribution::kBitmask) return support[token / 32] >> token % 32 & 1;
  return std::binary_search(support.begin(), support.begin() + distribution.supportSize, uint32_t(token));
}

}  // namespace

Head::Head(Device& device, Ranks& ranks, Parameter& weight, std::vector<int64_t> shares)
    : device_(device), ranks_(ranks), weight_(weight), shares_(std::move(shares)) {
  if (shares_.empty()) firstTokens_.push_back(weight.rows());
  for (int64_t share : shares_) firstTokens_.push_back(firstTokens_.back() + share);
  const Placement& place = ranks.placement();
  require(shares_.empty() || (place.tpSize > 1 && std::ssize(shares_) == place.tpSize &&
                              std::ranges::min(shares_) > 0 && shares_[place.tensorRank()] == weight.rows()),
          "The head ", weight.spec().name, " is not this rank's share of the vocabulary.");
}

void Head::computeLogits(const Matrix& inputs, const Matrix& logits) {
  if (shares_.empty()) return device_.launch(kernel::Linear{inputs, weight_.packed(), {}, logits});
  Collectives& replica = ranks_.replica();
  // A multiple of 64 keeps every part aligned as an allocation is.
  const int64_t words = roundUp(logits.rows * std::ranges::max(shares_), 64);
  const DevicePointer<float> parts = parts_.reserve(replica.size() * words);
  const auto partOf = [&](int64_t rank) { return Matrix{parts + rank * words, logits.rows, shares_[rank]}; };
  device_.launch(kernel::Linear{inputs, weight_.packed(), {}, partOf(replica.rank())});
  replica.allGather(partOf(replica.rank()).data, parts, words);
  for (int64_t rank = 0; rank < replica.size(); rank++) {
    device_.launch(kernel::CopyColumns{partOf(rank), 0, {logits, false}, firstTokens_[rank], shares_[rank]});
  }
}

Matrix Head::ownShareOf(const Matrix& dLogits) {
  if (shares_.empty()) return dLogits;
  const Matrix own{parts_.data(), dLogits.rows, weight_.rows(), dLogits.dtype};
  device_.launch(
      kernel::CopyColumns{dLogits, firstTokens_[ranks_.placement().tensorRank()], {own, false}, 0, own.cols});
  return own;
}

void Head::check(const Queries& queries, int64_t rows) const {
  require(queries.distributions.size() == queries.rows.size(),
          "Every query needs a node and a distribution.");
  for (int32_t row : queries.rows) require(row >= 0 && row < rows, "The pass has no node ", row, ".");
  for (const auto& [inverseTemperature, size, offset] : queries.distributions) {
    require(inverseTemperature > 0 && std::isfinite(inverseTemperature), "A temperature is out of range.");
    if (size == Distribution::kEverything) continue;
    const int64_t length = size == Distribution::kBitmask ? maskWords() : size;
    require(length > 0 && offset >= 0 && offset <= std::ssize(queries.supportWords) - length,
            "A support lies outside the support words.");
    const auto words = std::span(queries.supportWords).subspan(offset, length);
    if (size == Distribution::kBitmask) {
      const uint32_t pastTheEnd = vocabSize() % 32 == 0 ? 0 : ~0u << vocabSize() % 32;
      require((words.back() & pastTheEnd) == 0, "A support has a token outside the vocabulary.");
      require(std::any_of(words.begin(), words.end(), [](uint32_t word) { return word != 0; }),
              "A support is empty.");
    } else {
      require(std::adjacent_find(words.begin(), words.end(), std::greater_equal{}) == words.end(),
              "A support's ids must rise.");
      require(words.back() < vocabSize(), "A support has a token outside the vocabulary.");
    }
  }
}

void Head::check(const Queries& queries, std::span<const Draw> draws, int64_t topCount) const {
  require(draws.size() == queries.rows.size(), "Every query needs a draw.");
  require(topCount >= 0 && topCount <= kMostTopLogprobs, "At most ", kMostTopLogprobs, " top logprobs.");
  for (const Draw& draw : draws) {
    require(draw.uniform >= 0 && draw.uniform < 1, "A random draw must be in [0, 1).");
    require(draw.topP >= 0 && draw.topP <= 1 && draw.topK >= 0, "Top-p or top-k is out of range.");
  }
}

void Head::check(const Queries& queries, const Targets& targets) const {
  const auto& first = targets.first;
  require(first.size() == queries.rows.size() + 1 && first.front() == 0 &&
              first.back() == std::ssize(targets.tokens) && std::is_sorted(first.begin(), first.end()),
          "The targets are not grouped by query.");
  const size_t gradients = targets.hasGradients() ? targets.tokens.size() : 0;
  require(targets.dLogprobs.size() == gradients && targets.dEntropy.size() == gradients,
          "Every target needs both gradients, or none may have one.");
  for (size_t query = 0; query < queries.rows.size(); query++) {
    for (int32_t i = first[query]; i < first[query + 1]; i++) {
      const int32_t token = targets.tokens[i];
      require(token >= 0 && token < vocabSize(), "Token ", token, " is outside the vocabulary of ",
              vocabSize(), ".");
      require(supports(queries.distributions[query], queries.supportWords, token), "Token ", token,
              " is outside the support of its distribution.");
    }
  }
}

template <class Use>
void Head::forEachChunk(const Matrix& hidden, const Queries& queries, const Use& use) {
  const int64_t count = std::ssize(queries.rows);
  rows_.assign(queries.rows);
  distributions_.assign(queries.distributions);
  supportWords_.assign(queries.supportWords);
  for (int64_t first = 0; first < count; first += chunkRows()) {
    const int64_t rows = std::min(chunkRows(), count - first);
    const Matrix inputs{inputs_.reserve(rows * hidden.cols), rows, hidden.cols, hidden.dtype};
    const Matrix logits{logits_.reserve(rows * vocabSize()), rows, vocabSize()};
    device_.launch(kernel::GatherRows{hidden, rows_.data() + first, inputs});
    computeLogits(inputs, logits);
    use(first, inputs, logits);
  }
}

Samples Head::sample(const Matrix& hidden, const Queries& queries, std::span<const Draw> draws,
                     int64_t topCount) {
  const int64_t count = std::ssize(draws);
  const bool narrows = std::any_of(draws.begin(), draws.end(), [](auto& draw) { return draw.narrows(); });
  const int64_t keptWords = narrows ? maskWords() : 0;
  draws_.assign(draws);
  forEachChunk(hidden, queries, [&](int64_t first, const Matrix&, const Matrix& logits) {
    device_.launch(kernel::Sample{
        .logits = logits,
        .distributions = distributions_.data() + first,
        .supportWords = supportWords_.data(),
        .draws = draws_.data() + first,
        .tokens = tokens_.reserve(count) + first,
        .logprobs = logprobs_.reserve(count) + first,
        .entropy = entropy_.reserve(count) + first,
        .kept = kept_.reserve(count * keptWords) + first * keptWords,
        .topCount = topCount,
        .topIds = topIds_.reserve(count * topCount) + first * topCount,
        .topLogprobs = topLogprobs_.reserve(count * topCount) + first * topCount,
    });
  });
  return {tokens_.read(count), readScores(count), kept_.read(count * keptWords),
          topIds_.read(count * topCount), topLogprobs_.read(count * topCount)};
}

void Head::score(const Matrix& hidden, const Queries& queries, const Targets& targets,
                 const Matrix& dHidden) {
  const int64_t count = std::ssize(targets.tokens);
  const bool backward = targets.hasGradients();
  firstTargets_.assign(targets.first);
  tokens_.assign(targets.tokens);
  dLogprobs_.assign(targets.dLogprobs);
  dEntropy_.assign(targets.dEntropy);
  forEachChunk(hidden, queries, [&](int64_t first, const Matrix& inputs, const Matrix& logits) {
    Matrix dLogits = logits;
    if (backward && hidden.dtype != logits.dtype) {
      dLogits = {dLogits_.reserve(floatsFor(logits.size(), hidden.dtype)), logits.rows, logits.cols,
                 hidden.dtype};
    }
    device_.launch(kernel::Score{
        .logits = logits,
        .distributions = distributions_.data() + first,
        .supportWords = supportWords_.data(),
        .firstTargets = firstTargets_.data() + first,
        .targets = tokens_.data(),
        .logprobs = logprobs_.reserve(count),
        .entropy = entropy_.reserve(count),
        .dLogprobs = backward ? dLogprobs_.data() : DevicePointer<float>{},
        .dEntropy = backward ? dEntropy_.data() : DevicePointer<float>{},
        .dLogits = dLogits,
    });
    if (!backward) return;
    const Matrix dInputs{dInputs_.reserve(inputs.size()), inputs.rows, inputs.cols};
    const Matrix dWeight = weight_.isTrainable() ? weight_.gradient() : Matrix{};
    device_.launch(
        kernel::LinearBackward{inputs, weight_.packed(), ownShareOf(dLogits), {dInputs, false}, dWeight, {}});
    device_.launch(kernel::ScatterAddRows{dInputs, rows_.data() + first, dHidden});
  });
  if (dHidden.data && !shares_.empty()) ranks_.sum(dHidden, {dHidden, false});
}

}  // namespace espalier
