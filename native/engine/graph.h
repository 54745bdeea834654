// A model as its adapter describes it. Nothing here has been checked yet.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace espalier {

struct WeightSpec {
  std::string name;
  /// `[length]`, or `[outputs, inputs]`.
  std::vector<int64_t> shape;
  /// It is not trained, even in a model that is.
  bool frozen = false;
  /// It stays as it is when the model is quantized.
  bool auxiliary = false;
  /// A vector that is not rounded to the model's type.
  bool float32 = false;
  /// How many neighbouring ranks of a replica hold these same numbers, and each get a part of their gradient.
  int64_t copies = 1;
  /// Every rank of a replica holds all of it, and gets its whole gradient.
  bool repeated = false;
};

struct OpSpec {
  std::string kind;
  /// Indices of earlier ops. Each op has one output.
  std::vector<int64_t> inputs;
  std::vector<int64_t> weights;
  std::map<std::string, std::vector<double>> attributes;
};

/// A vision tower: ops over one image's patches, on the model's weights. The last gives a row for each token.
struct TowerSpec {
  std::vector<OpSpec> ops;
  int64_t patchWidth = 0;
  int64_t mergeSize = 1;
};

struct Graph {
  std::vector<WeightSpec> weights;
  std::vector<OpSpec> ops;
  /// The op whose output goes into the head, and the head's weight.
  int64_t hidden = 0;
  int64_t head = 0;
  int64_t contextLength = 0;
  /// The head's weight is `[1, width]`, and gives a value instead of logits.
  bool hasValueHead = false;
  std::optional<TowerSpec> tower{};
  /// If a replica's ranks share the vocabulary out, how many tokens each has in its head.
  std::vector<int64_t> headShares{};
};

struct LoraSpec {
  /// An index into the graph's weights. `down` and `up` are indices into the adapter's.
  int64_t weight;
  int64_t down;
  int64_t up;
  double scale;
};

struct AdapterSpec {
  std::vector<WeightSpec> weights;
  std::vector<LoraSpec> layers;
  /// Which of its weights takes the place of the model's head.
  std::optional<int64_t> valueHead;
};

}  // namespace espalier
