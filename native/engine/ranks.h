#pragma once

#include <map>

#include "engine/graph.h"
#include "engine/loans.h"

namespace espalier {

/// Where a model stands among the ranks. Each `tpSize` consecutive ranks are one replica: they run the same
/// passes, each on its own share of the graph. Replicas run different passes, on the same weights.
struct Placement {
  int64_t rank = 0;
  int64_t worldSize = 1;
  int64_t tpSize = 1;
  /// Replicas shard the weights that kernels compute with too, and not only the optimizer's state.
  bool shardWeights = false;

  int64_t tensorRank() const { return rank % tpSize; }
  int64_t replicas() const { return worldSize / tpSize; }
};

/// What every other rank throws when one fails within `Ranks::agree`.
struct PeerFailure : std::runtime_error {
  PeerFailure() : runtime_error("Another rank failed.") {}
};

/// A model's groups of ranks, and the sums across them. With one rank, it never exchanges anything.
class Ranks {
 public:
  Ranks(Device& device, const Placement& placement);

  const Placement& placement() const { return placement_; }
  /// Makes the groups that these weights and any adapter on them need. Every rank must call it.
  void connect(std::shared_ptr<HostCollectives> world, std::span<const WeightSpec> weights);
  /// How many times a group has been used. A call that fails after this changes may leave others waiting.
  int64_t exchanges() const { return exchanges_; }

  /// The ranks of this replica.
  Collectives& replica() { return use(replica_); }
  /// The ranks of every replica that hold the same numbers of a weight with this many `copies`.
  Collectives& holders(int64_t copies) { return use(holders_[copies]); }
  Loans& loans() { return loans_; }

  /// Gives every rank of the replica the sum of their parts, which may be `out` itself. Each number is added
  /// up in the order of the ranks, so its bits depend on neither the matrix's size nor the library.
  void sum(const Matrix& part, const Output& out);
  /// The sum over all ranks, in their order.
  double total(double own);
  /// Runs something on every rank that exchanges nothing. If it throws on any, it throws on all.
  void agree(const std::function<void()>& work);
  void releaseMemory();

 private:
  Collectives& use(const std::shared_ptr<Collectives>& group);
  std::vector<double> gather(double own);

  Device& device_;
  Placement placement_;
  std::shared_ptr<HostCollectives> world_;
  std::shared_ptr<Collectives> replica_;
  std::map<int64_t, std::shared_ptr<Collectives>> holders_;
  int64_t exchanges_ = 0;
  Loans loans_{device_};
  /// Their padding is summed too, so they start as zeros.
  Buffer<float> sent_{device_};
  Buffer<float> received_{device_};
};

}  // namespace espalier
