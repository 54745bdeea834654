#include "engine/adapter.h"

#include <cfloat>
#include <cmath>

#include "engine/check.h"

namespace espalier {

Adapter::Adapter(Device& device, Ranks& ranks, int64_t id, const AdapterSpec& spec, Dtype dtype,
                 bool trainable, std::span<const Parameter> base, std::span<const int64_t> matrices)
    : id_(id), trainable_(trainable) {
  parameters_.reserve(spec.weights.size());
  for (const WeightSpec& weight : spec.weights) {
    parameters_.emplace_back(device, ranks, weight, dtype, trainable, WeightUse::adapter);
  }
  const auto matrixAt = [&](int64_t index) {
    require(index >= 0 && index < std::ssize(parameters_), "The adapter has no weight ", index, ".");
    require(parameters_[index].isMatrix(), parameters_[index].spec().name, " must be a matrix.");
    return &parameters_[index];
  };

  for (const LoraSpec& layer : spec.layers) {
    require(layer.weight >= 0 && layer.weight < std::ssize(base), "The adapter is for weight ", layer.weight,
            ", which the model does not have.");
    const Parameter& weight = base[layer.weight];
    const std::string& name = weight.spec().name;
    require(matrices[layer.weight] > 0, "The adapter is for ", name,
            ", which is not a linear layer's own weight.");
    Parameter* down = matrixAt(layer.down);
    Parameter* up = matrixAt(layer.up);
    require(down->cols() == weight.cols() && up->rows() == weight.rows() &&
                down->rows() == matrices[layer.weight] * up->cols(),
            down->spec().name, " and ", up->spec().name, " do not fit ", name, ".");
    require(std::abs(layer.scale) <= FLT_MAX, "The adapter's scale for ", name, " must be finite.");
    const bool isNew = layers_.emplace(layer.weight, LoraLayer{down, up, float(layer.scale)}).second;
    require(isNew, "The adapter has two layers for ", name, ".");
  }
  if (spec.valueHead) valueHead_ = matrixAt(*spec.valueHead);
}

const LoraLayer* Adapter::layerOn(int64_t baseWeight) const {
  const auto found = layers_.find(baseWeight);
  return found == layers_.end() ? nullptr : &found->second;
}

/// On the host, since a device's matmul may round its operands.
void Adapter::addTo(int64_t baseWeight, int64_t firstRow, std::span<float> rows) const {
  const LoraLayer* layer = layerOn(baseWeight);
  if (!layer) return;
  const int64_t rank = layer->up->cols();
  const int64_t outputs = layer->up->rows() / (layer->down->rows() / rank);
  const int64_t cols = layer->down->cols();
  const int64_t count = std::ssize(rows) / cols;
  std::vector<float> down;
  const std::vector<float> up = layer->up->read(WeightPart::value, firstRow, count);
  std::vector<float> change;
  for (int64_t row = 0; row < count; row++) {
    if (row == 0 || (firstRow + row) % outputs == 0) {
      down = layer->down->read(WeightPart::value, (firstRow + row) / outputs * rank, rank);
    }
    change.assign(cols, 0);
    for (int64_t k = 0; k < rank; k++) {
      const float factor = up[row * rank + k];
      for (int64_t col = 0; col < cols; col++) change[col] += factor * down[k * cols + col];
    }
    for (int64_t col = 0; col < cols; col++) rows[row * cols + col] += layer->scale * change[col];
  }
}

}  // namespace espalier
