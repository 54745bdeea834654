#include "engine/value_head.h"

#include <algorithm>

#include "engine/check.h"

namespace espalier {

namespace {
/// A multiple of 16, so that each chunk's values are aligned as an allocation is.
constexpr int64_t kValuesPerChunk = 512;
}  // namespace

void ValueHead::check(const ValueQueries& queries, int64_t rows, bool backward) {
  for (int32_t row : queries.rows) require(row >= 0 && row < rows, "The pass has no node ", row, ".");
  require(queries.dValues.size() == (backward ? queries.rows.size() : 0),
          "Every value has a gradient in a backward pass, and only there.");
}

void ValueHead::run(Parameter& weight, const Matrix& hidden, const ValueQueries& queries,
                    const Matrix& dHidden) {
  const int64_t count = std::ssize(queries.rows);
  rows_.assign(queries.rows);
  dValues_.assign(queries.dValues);
  values_.reserve(count);
  for (int64_t first = 0; first < count; first += kValuesPerChunk) {
    const int64_t rows = std::min(kValuesPerChunk, count - first);
    const Matrix inputs{inputs_.reserve(rows * hidden.cols), rows, hidden.cols, hidden.dtype};
    device_.launch(kernel::GatherRows{hidden, rows_.data() + first, inputs});
    device_.launch(kernel::Linear{inputs, weight.packed(), {}, {values_.data() + first, rows, 1}});
    if (queries.dValues.empty()) continue;
    const Matrix dValues{dValues_.data() + first, rows, 1};
    const Matrix dInputs =
        dHidden.data ? Matrix{dInputs_.reserve(inputs.size()), rows, inputs.cols} : Matrix{};
    const Matrix dWeight = weight.isTrainable() ? weight.gradient() : Matrix{};
    device_.launch(kernel::LinearBackward{inputs, weight.packed(), dValues, {dInputs, false}, dWeight, {}});
    device_.launch(kernel::ScatterAddRows{dInputs, rows_.data() + first, dHidden});
  }
}

}  // namespace espalier
