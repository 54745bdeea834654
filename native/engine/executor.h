#pragma once

#include "engine/memory_plan.h"

namespace espalier {

/// The nodes of one pass: a piece of a tree, with no padding. A parent comes before its children, or is
/// already in the cache. Attention is fastest when the order is depth first.
struct Nodes {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> slots;
  /// -1 at a root.
  std::vector<int32_t> parentSlots;
  /// `kRopeAxes` for each node. If it is empty, each of a node's is its position.
  std::vector<int32_t> coordinates{};
  std::vector<ImageRun> imageRuns{};
};

/// Runs a graph's ops forward, and derives the backward pass by running their backward rules in reverse.
class Executor final : private OpContext {
 public:
  /// Checks the graph. It and the parameters must outlive the executor.
  Executor(Device& device, const Graph& graph, std::span<Parameter> parameters, Dtype dtype,
           const ImageSetup& images, Ranks* ranks = nullptr);

  std::vector<KvShape> stateShapes() const;
  /// By weight: how many matrices it stacks, if linear ops multiply by it and nothing else uses it, or 0.
  std::vector<int64_t> linearWeights() const;
  /// The activations of one node, when the whole model is trained or when only this adapter is.
  int64_t floatsPerRow(Keep keep, const Adapter* adapter = nullptr) const {
    return planFor(keep, adapter).floatsPerRow;
  }

  /// The width and dtype of what `forward` returns.
  Matrix resultShape() const {
    return {{}, 0, ops_[graph_.hidden]->traits.width, ops_[graph_.hidden]->dtype};
  }
  /// The working memory of a vision tower's ops, for an image of this many tokens.
  int64_t scratchFloats(int64_t tokens) const;

  /// Checks a pass and takes its memory. A backward pass trains the adapter if there is one, and otherwise
  /// every weight.
  void prepare(const Nodes& nodes, KvCache& cache, Keep keep, const Adapter* adapter,
               std::vector<FeatureRows> features);
  /// A pass that computes nothing, and takes its part in the exchanges of other replicas' passes.
  void prepareEmpty(Keep keep, const Adapter* adapter);
  /// Runs what was prepared, and returns the hidden state of every node. It is valid until the next call.
  Matrix forward();
  /// Both, for a vision tower. The patches must have been checked, and must last until `backward` is done.
  Matrix forward(const Patches& patches, Keep keep);
  /// Zeros, to which the caller adds the gradient of the last `forward`'s result before calling `backward`.
  /// It is absent if no weight below the head is being trained.
  Matrix startBackward();
  void backward();
  /// The arena only grows, so a plan that needs less saves nothing until this is called.
  void releaseArena() {
    arena_.clear();
    scratch_.clear();
  }

 private:
  Device& device() const override { return device_; }
  DevicePointer<int32_t> tokens() const override { return tokens_.data(); }
  DevicePointer<int32_t> positions() const override { return positions_.data(); }
  DevicePointer<int32_t> coordinates() const override { return coordinates_.data(); }
  const ImageInputs& images() const override { return images_; }
  const AttentionPlan* plan() const override { return attentionPlan_.get(); }
  const KvStore& store() const override { return cache_->storeOf(current_); }
  Matrix input(size_t index) const override;
  Matrix output() const override { return valueOf(current_); }
  PackedWeight packedWeight(size_t index) const override { return weightOf(index)->packed(); }
  Matrix vectorWeight(size_t index) const override;
  const LoraLayer* lora() const override { return loraOf(current_, adapter_); }
  Matrix outputGradient() const override { return gradientOf(current_); }
  Output inputGradient(size_t index) override;
  Matrix weightGradient(size_t index) override;

  void buildOp(const OpSpec& spec, Dtype dtype);
  int64_t rowsPerNodeOf(const OpSpec& spec, const OpTraits& traits) const;
  void checkHead() const;
  void setCoordinates(const Nodes& nodes);
  void check(const Nodes& nodes) const;
  const LoraLayer* loraOf(int64_t op, const Adapter* adapter) const;
  const MemoryPlan& planFor(Keep keep, const Adapter* adapter) const;
  void run(std::span<const MemoryPlan::Step> steps);
  void reduceGradients();
  Parameter* weightOf(size_t index) const;
  Matrix arrayAt(int64_t offset, int64_t op) const;
  Matrix valueOf(int64_t op) const { return arrayAt(latestOutputs_[op], op); }
  Matrix gradientOf(int64_t op) const { return arrayAt(memory_->gradients[op], op); }

  Device& device_;
  const Graph& graph_;
  std::span<Parameter> parameters_;
  ImageSetup imageSetup_;
  Ranks* ranks_;
  std::vector<std::unique_ptr<Op>> ops_;
  /// Made when first asked for, by what is kept and which ops are trained. Most adapters share theirs.
  mutable std::map<std::pair<Keep, std::vector<bool>>, MemoryPlan> plans_;
  int64_t tokenLimit_ = std::numeric_limits<int64_t>::max();
  int64_t positionLimit_;
  int64_t activations_ = 0;
  int64_t queriesPerKey_ = 1;
  std::vector<int32_t> windows_;
  bool readsCoordinates_ = false;

  // The pass in progress.
  Buffer<float> arena_;
  Buffer<int32_t> tokens_;
  Buffer<int32_t> positions_;
  Buffer<int32_t> coordinates_{device_};
  Buffer<float> scratch_{device_, 0, Usage::working};
  std::vector<int32_t> patchCoordinates_;
  ImageInputs images_;
  std::unique_ptr<AttentionPlan> attentionPlan_;
  const KvCache* cache_ = nullptr;
  const Adapter* adapter_ = nullptr;
  const MemoryPlan* memory_ = nullptr;
  std::vector<int64_t> latestOutputs_;
  std::vector<bool> hasGradient_;
  Keep keep_ = Keep::nothing;
  int64_t rows_ = 0;
  int64_t current_ = 0;
};

}  // namespace espalier
