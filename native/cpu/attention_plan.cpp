#include "cpu/attention_plan.h"

#include <algorithm>
#include <deque>

namespace espalier::cpu {

namespace {

// In units of one row meeting one key: the cost of loading a key for a tile, and of starting a tile.
constexpr int64_t kKeyCost = 5;
constexpr int64_t kTileCost = 100;

}  // namespace

TilePlan::TilePlan(const TreeLayout& tree, int32_t window)
    : rowSlots(tree.rowSlots.begin(), tree.rowSlots.end()), window_(window) {
  std::deque<int64_t> path;  // the previous row's keys, by depth from `pathDepth` on
  int64_t pathDepth = 0;
  const auto leavePath = [&](int64_t kept, int32_t row) {
    for (; std::ssize(path) > kept; path.pop_back()) endRows[path.back()] = row;
  };

  for (int32_t row = 0; row < std::ssize(rowSlots); row++) {
    const int64_t endDepth = tree.depths[rowSlots[row]] + 1;
    const int64_t length = window > 0 ? std::min<int64_t>(endDepth, window) : endDepth;
    const int64_t firstDepth = endDepth - length;
    int64_t shared = length;
    for (int32_t slot = rowSlots[row]; shared > 0; slot = tree.parents[slot], shared--) {
      const int64_t place = firstDepth + shared - 1 - pathDepth;
      if (place >= 0 && place < std::ssize(path) && keySlots[path[place]] == slot) break;
    }
    // The rows that see a listed key are consecutive, so one that has left the window is listed afresh.
    if (firstDepth < pathDepth) shared = 0;

    // Joining a tile saves loading the shared keys again, but pairs rows with keys that they do not see.
    const auto worthJoining = [&](const Tile& tile) {
      const int64_t wasted = (length - shared) * tile.rows + (tile.keys - shared);
      const bool hasRoom = tile.rows < kMostRows && (tile.rows + 1) * tree.queriesPerKey <= kMostQueries;
      return hasRoom && wasted <= shared * kKeyCost + kTileCost;
    };
    if (tiles.empty() || !worthJoining(tiles.back())) {
      tiles.push_back({row, 0, std::ssize(keySlots), 0});
      shared = 0;
    }
    for (; shared > 0 && pathDepth < firstDepth; pathDepth++, path.pop_front()) endRows[path.front()] = row;
    leavePath(shared, row);
    pathDepth = firstDepth;

    const int64_t firstNew = std::ssize(keySlots);
    const int64_t end = firstNew + length - shared;
    keySlots.resize(end);
    firstRows.resize(end, row);
    endRows.resize(end);
    int32_t slot = rowSlots[row];
    for (int64_t key = end - 1; key >= firstNew; key--, slot = tree.parents[slot]) keySlots[key] = slot;
    for (int64_t key = firstNew; key < end; key++) path.push_back(key);
    tiles.back().rows++;
    tiles.back().keys += length - shared;
  }
  leavePath(0, static_cast<int32_t>(rowSlots.size()));

  if (tree.withBackward && !keySlots.empty()) endSlot = std::ranges::max(keySlots) + 1;
  for (auto* list : {&keySlots, &firstRows, &endRows}) list->resize(list->size() + kPadding);
  for (const Tile& tile : tiles) {
    mostKeys = std::max(mostKeys, tile.keys);
    area += tile.rows * tile.keys;
  }
  if (window > 0) return;
  for (int32_t each : tree.windows) windowed_.emplace_back(tree, each);
}

const TilePlan& TilePlan::within(int32_t window) const {
  if (window == 0) return *this;
  const auto found = std::ranges::find(windowed_, window, &TilePlan::window_);
  if (found == windowed_.end()) throw std::logic_error("This attention plan was not made for that window.");
  return *found;
}

}  // namespace espalier::cpu
