#include "engine/ranks.h"

#include <numeric>
#include <set>

#include "engine/check.h"

namespace espalier {

namespace {

/// Up to this many words in all, sending everything to everyone costs less than a second exchange.
constexpr int64_t kMostWordsGathered = 1 << 17;
/// It keeps every part aligned to 64 bytes.
constexpr int64_t kPartAlignment = 16;
/// It keeps the size of a weight that is padded for every rank from overflowing.
constexpr int64_t kMostRanks = 1 << 16;

}  // namespace

Ranks::Ranks(Device& device, const Placement& placement) : device_(device), placement_(placement) {
  const auto [rank, worldSize, tpSize, shardWeights] = placement;
  require(tpSize >= 1 && worldSize >= 1 && worldSize % tpSize == 0 && rank >= 0 && rank < worldSize,
          "There is no rank ", rank, " among ", worldSize, " in replicas of ", tpSize, ".");
  require(worldSize <= kMostRanks, "A model can have at most ", kMostRanks, " ranks.");
  placement_.shardWeights = shardWeights && placement.replicas() > 1;
}

void Ranks::connect(std::shared_ptr<HostCollectives> world, std::span<const WeightSpec> weights) {
  require(world->rank() == placement_.rank && world->size() == placement_.worldSize,
          "The model was made for another rank.");
  world_ = std::move(world);
  const int64_t tpSize = placement_.tpSize;
  std::set<int64_t> kinds{1, tpSize};
  for (const WeightSpec& weight : weights) kinds.insert(weight.copies);
  for (int64_t copies : kinds) {
    if (copies * placement_.replicas() == 1) continue;
    holders_[copies] = device_.connect(world_->split(placement_.tensorRank() / copies));
  }
  if (tpSize == 1) return;
  replica_ = placement_.replicas() == 1 ? holders_[tpSize]
                                        : device_.connect(world_->split(placement_.rank / tpSize));
}

Collectives& Ranks::use(const std::shared_ptr<Collectives>& group) {
  require(group != nullptr, "The model has not been connected to its other ranks.");
  exchanges_++;
  return *group;
}

void Ranks::sum(const Matrix& part, const Output& out) {
  Collectives& group = replica();
  const int64_t ranks = group.size();
  const int64_t all = floatsFor(part.size(), part.dtype);
  const bool isSmall = all * ranks <= kMostWordsGathered;
  const int64_t words = roundUp(isSmall ? all : divideUp(all, ranks), kPartAlignment);
  const int64_t numbers = words * bytesOf(Dtype::float32) / bytesOf(part.dtype);
  const DevicePointer<float> sent = sent_.reserve(ranks * words);
  const DevicePointer<float> received = received_.reserve(ranks * words);
  const Matrix whole{sent, part.rows, part.cols, part.dtype};
  device_.launch(kernel::CopyColumns{part, 0, {whole, false}, 0, part.cols});
  if (isSmall) {
    group.allGather(sent, received, words);
    device_.launch(kernel::SumRows{{received, ranks, numbers, part.dtype}, {sent, 1, numbers, part.dtype}});
  } else {
    // Each rank adds up one stretch, and then they share the results.
    const DevicePointer<float> own = sent + group.rank() * words;
    group.allToAll(sent, received, words);
    device_.launch(kernel::SumRows{{received, ranks, numbers, part.dtype}, {own, 1, numbers, part.dtype}});
    group.allGather(own, sent, words);
  }
  device_.launch(kernel::CopyColumns{whole, 0, out, 0, part.cols});
}

std::vector<double> Ranks::gather(double own) {
  std::vector<double> all(placement_.worldSize, own);
  if (all.size() == 1) return all;
  require(world_ != nullptr, "The model has not been connected to its other ranks.");
  world_->allGatherValues(own, all.data());
  return all;
}

double Ranks::total(double own) {
  const std::vector<double> all = gather(own);
  return std::accumulate(all.begin(), all.end(), 0.0);
}

void Ranks::agree(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    gather(1);
    throw;
  }
  if (total(0) > 0) throw PeerFailure();
}

void Ranks::releaseMemory() {
  loans_.releaseIdle();
  sent_.clear();
  received_.clear();
}

}  // namespace espalier
