#include "engine/shard.h"

#include "engine/check.h"

namespace espalier {

Shard::Shard(const Placement& placement, const WeightSpec& spec, bool trainable, WeightUse use)
    : rowsEach(spec.shape.size() == 2 ? spec.shape[0] : 1),
      rows(rowsEach),
      isPackable(spec.shape.size() == 2),
      isCounted(!spec.repeated || placement.tensorRank() == 0) {
  require(spec.copies >= 1 && placement.tpSize % spec.copies == 0, "The weight ", spec.name, " cannot have ",
          spec.copies, " copies among ", placement.tpSize, " ranks.");
  // One row is not worth an exchange in every pass.
  const bool isRegular = use != WeightUse::irregular && rows > 1;
  ofComputeCopy = placement.shardWeights && isRegular && use == WeightUse::layer;
  if (trainable || ofComputeCopy) holders = spec.copies * placement.replicas();
  if (holders == 1) return;

  reducesEachPass = trainable && isRegular;
  index = placement.rank / placement.tpSize * spec.copies + placement.tensorRank() % spec.copies;
  const int64_t even = divideUp(rows, holders);
  const int64_t packable = roundUp(even, kRowsPackedTogether);
  isPackable = ofComputeCopy || (isPackable && packable <= even + even / 8);
  rowsEach = isPackable ? packable : even;
  firstRow = std::min(rows, index * rowsEach);
  rows = std::min(rows - firstRow, rowsEach);
}

}  // namespace espalier
