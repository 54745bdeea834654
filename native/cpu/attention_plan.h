#pragma once

#include <vector>

#include "engine/device.h"

namespace espalier::cpu {

/// Cuts a pass into tiles of consecutive rows, and lists the keys that each tile needs. A prefix that a
/// tile's rows share is listed once. Any one row meets its ancestors in the order of their depth, whatever
/// lies between. Each sliding window has a plan of its own, which lists only the keys within it.
class TilePlan final : public AttentionPlan {
 public:
  static constexpr int32_t kMostRows = 32;
  /// Where very many query heads share a key head, tiles have fewer rows, which bounds their scores' memory.
  static constexpr int64_t kMostQueries = 512;
  /// The key lists can be read this far past their end, so that vector loads need no bounds.
  static constexpr int64_t kPadding = 64;

  struct Tile {
    int32_t firstRow;
    int32_t rows;
    int64_t firstKey;
    int64_t keys;
  };

  explicit TilePlan(const TreeLayout& tree, int32_t window = 0);

  /// The plan for one of the tree's windows, or for none if that is 0.
  const TilePlan& within(int32_t window) const;

  std::vector<int32_t> rowSlots;
  std::vector<Tile> tiles;
  /// By key: its slot, and the rows of the pass that see it, from `firstRows` up to `endRows`.
  std::vector<int32_t> keySlots;
  std::vector<int32_t> firstRows;
  std::vector<int32_t> endRows;
  int64_t mostKeys = 0;
  /// Every key's slot is below this. It is found only for a tree with a backward pass.
  int64_t endSlot = 0;
  /// The sum over tiles of rows times keys.
  int64_t area = 0;

 private:
  int32_t window_;
  std::vector<TilePlan> windowed_;
};

}  // namespace espalier::cpu
