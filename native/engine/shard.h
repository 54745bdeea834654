#pragma once

#include "engine/ranks.h"

namespace espalier {

/// When a weight is read and its gradient written, which decides what ranks can shard.
enum class WeightUse {
  /// In every pass, by the model's own ops or its head.
  layer,
  /// In every pass, by an adapter. It is small, so its compute copy stays whole.
  adapter,
  /// At times that differ between replicas, as in a vision tower. Its gradient stays whole until the step.
  irregular,
};

/// The rows of a weight whose master copy, gradient and moments one rank holds.
struct Shard {
  Shard(const Placement& placement, const WeightSpec& spec, bool trainable, WeightUse use);

  /// How many ranks share the weight out. If that is 1, this rank has all of it.
  int64_t holders = 1;
  int64_t index = 0;
  /// Every holder has room for this many rows. The last ones have fewer, or none.
  int64_t rowsEach;
  int64_t firstRow = 0;
  int64_t rows;
  /// It begins where a device can pack rows, so holders exchange packed rows and not float32 ones.
  bool isPackable;
  /// The compute copy is sharded too.
  bool ofComputeCopy = false;
  /// Holders add up the gradient as soon as an op has written it, so that only their own rows stay.
  bool reducesEachPass = false;
  /// False where another rank adds the same numbers to the gradient's norm.
  bool isCounted;
};

}  // namespace espalier
