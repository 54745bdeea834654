#pragma once

#include "engine/parameter.h"

namespace espalier {

/// LoRA on one weight `W`, which then acts as `W + scale * up * down` (Hu et al., 2021). On a stack of
/// experts, `down` and `up` are stacks too. Layers may share a `down`.
struct LoraLayer {
  Parameter* down;
  Parameter* up;
  float scale;
};

/// Weights that are laid over a frozen model's: LoRA layers, and perhaps a value head.
class Adapter {
 public:
  /// Checks the spec against the model's weights, and `matrices`, which is `Executor::linearWeights`.
  /// No two adapters of one model may ever have the same `id`.
  Adapter(Device& device, Ranks& ranks, int64_t id, const AdapterSpec& spec, Dtype dtype, bool trainable,
          std::span<const Parameter> base, std::span<const int64_t> matrices);
  Adapter(const Adapter&) = delete;

  int64_t id() const { return id_; }
  bool isTrainable() const { return trainable_; }
  std::span<Parameter> parameters() { return parameters_; }
  /// These are null if it has none.
  const LoraLayer* layerOn(int64_t baseWeight) const;
  Parameter* valueHead() const { return valueHead_; }

  /// Adds its layer, if it has one, to some rows of a base weight.
  void addTo(int64_t baseWeight, int64_t firstRow, std::span<float> rows) const;

 private:
  int64_t id_;
  bool trainable_;
  std::vector<Parameter> parameters_;
  std::map<int64_t, LoraLayer> layers_;
  Parameter* valueHead_ = nullptr;
};

}  // namespace espalier
