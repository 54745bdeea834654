#pragma once

#include <optional>

#include "engine/executor.h"
#include "engine/head.h"
#include "engine/optimizer.h"
#include "engine/tower.h"
#include "engine/value_head.h"

namespace espalier {

/// Sampling keeps its cached prefixes while a batch is scored, so each has a cache of its own.
enum class CacheUse { sampling, scoring };

/// Ways to train in less memory.
struct MemorySavers {
  bool activationCheckpointing = false;
  bool adam8bit = false;
};

/// Stands for the model's own weights, where an adapter's id is asked for.
constexpr int64_t kNoAdapter = 0;

/// One model and its adapters on one device. Every call checks its arguments, and throws rather than read out
/// of bounds. One thread calls it at a time. Among several ranks, all of a replica's make the same calls, and
/// those that say so are for every rank at once.
class Model {
 public:
  /// Allocates no matrix yet, so that a caller can ask what the model needs before it takes any of it.
  Model(std::shared_ptr<Device> device, Graph graph, Dtype dtype, bool trainable,
        const Placement& placement = {});

  /// Every rank calls it, before any other call that is for every rank.
  void connect(std::shared_ptr<HostCollectives> world) { ranks_.connect(std::move(world), graph_.weights); }
  const Ranks& ranks() const { return ranks_; }
  void synchronize() { device_->synchronize(); }
  /// Every rank calls it once its shards are written, so that each has the others' rows to compute with.
  void publish(int64_t adapter);
  /// Every rank calls it. Sharded weights must be whole to sample, and are gathered for each op otherwise.
  void gatherWeights(bool whole);

  /// Keeps the linear layers of a frozen model in NF4. Call it before they are written.
  void quantize();
  /// Adds an adapter whose weights are zeros, and returns its id. The scoring cache must be reset before a
  /// model's first trainable adapter runs backward.
  int64_t attach(const AdapterSpec& spec, bool trainable);
  void detach(int64_t adapter);

  Parameter& parameter(int64_t index, int64_t adapter = kNoAdapter);
  std::span<Parameter> parametersOf(int64_t adapter);
  /// Some rows of one of the model's weights, with the adapter added in.
  std::vector<float> readMerged(int64_t index, int64_t firstRow, int64_t rowCount, int64_t adapter);
  /// The numbers that a cache slot holds, and the floats of activations that a node of a pass needs.
  int64_t numbersPerSlot() const;
  int64_t floatsPerRow(Keep keep, int64_t adapter = kNoAdapter) const;
  /// The most logits that the head holds at once.
  int64_t logitsPerChunk() const { return head_.logitsPerChunk(); }
  /// The bytes of the compute copies, and those that training adds to them. Adapters are left out.
  int64_t computeBytes(Dtype dtype, bool quantized) const;
  int64_t trainingBytes(bool adam8bit) const;
  int64_t masterBytes() const;
  /// What sharded weights take on top of that: while they are gathered, and borrowed during a pass.
  int64_t gatheredBytes(Dtype dtype, bool quantized) const;
  int64_t borrowedBytes() const;
  /// Frees the last pass's activations. Changing `adam8bit` sets Adam's moments to zero.
  void configure(const MemorySavers& savers);
  /// Replaces a cache with an empty one.
  void resetCache(CacheUse use, int64_t slots);
  /// Gives a cache's memory back to the device, with the activations', for the other use to take.
  void release(CacheUse use);
  /// See `Device::tune`. Call it before the first pass.
  std::string tune(const std::string& earlier);

  bool hasTower() const { return tower_ != nullptr; }
  /// It encodes the images that a pass's nodes name. Adapters leave it as it is.
  Tower& tower() const;

  /// Runs the nodes, and draws one token for each query. There may be no queries.
  Samples sample(const Nodes& nodes, const Queries& queries, std::span<const Draw> draws, int64_t topCount,
                 int64_t adapter = kNoAdapter);
  /// Runs the nodes and scores the targets. With `backward`, adds to the weights' gradients, and to those of
  /// ancestors outside the pass, which a later backward pass over those ancestors picks up.
  /// Replicas that run backward, or whose weights are sharded, each make such a call at once. One that has
  /// nothing to do gives no nodes.
  Scores score(const Nodes& nodes, const Queries& queries, const Targets& targets, bool backward,
               int64_t adapter = kNoAdapter);
  /// As `score`, for a model or adapter that has a value head.
  std::vector<float> values(const Nodes& nodes, const ValueQueries& queries, bool backward,
                            int64_t adapter = kNoAdapter);

  /// Every rank calls it.
  double step(const OptimizerStep& settings, int64_t adapter = kNoAdapter);
  void clearGradients(int64_t adapter = kNoAdapter) {
    for (Parameter& parameter : parametersOf(adapter)) parameter.clearGradient();
  }

 private:
  KvCache& cache(CacheUse use);
  /// It is null for `kNoAdapter`.
  Adapter* find(int64_t adapter) const;
  /// By weight, whether `quantize` would apply to it.
  std::vector<bool> quantizable() const;
  /// It is null if the head gives logits.
  Parameter* valueHeadOf(int64_t adapter);
  std::vector<FeatureRows> featuresOf(const Nodes& nodes, bool backward) const;
  /// Runs a pass whose head is `runHead(hidden, dHidden)`, once `checkHead` and the nodes have passed.
  void runScoring(const Nodes& nodes, bool backward, int64_t adapter, const std::function<void()>& checkHead,
                  const std::function<void(const Matrix&, const Matrix&)>& runHead);

  std::shared_ptr<Device> device_;
  Graph graph_;
  Dtype dtype_;
  bool trainable_;
  MemorySavers savers_;
  Ranks ranks_;
  bool isGathered_ = false;
  std::vector<Parameter> parameters_;
  std::unique_ptr<Tower> tower_;
  Executor executor_;
  Head head_;
  ValueHead valueHead_{*device_};
  std::map<int64_t, std::unique_ptr<Adapter>> adapters_;
  int64_t lastAdapterId_ = kNoAdapter;
  std::optional<KvCache> caches_[2];
};

}  // namespace espalier
