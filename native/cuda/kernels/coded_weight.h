// An NF4 weight is stored as all its codes, in row-major order and 8 to a word, and then its blocks' scales.
#pragma once

#include "cuda/context.h"

namespace espalier::cuda {

constexpr int64_t codeBytesOf(const PackedWeight& weight) {
  return weight.outputs * weight.inputs / 2;
}

/// Where a quantized weight's scales begin.
inline float* scalesOf(const PackedWeight& weight) {
  return reinterpret_cast<float*>(weight.data.raw + codeBytesOf(weight));
}

/// `PackWeight`, for a quantized target.
void packCoded(const kernel::PackWeight& k, const Context& context);

/// Decodes the rows that `ids` choose, or with no ids the first `out.rows`.
void decodeRows(const PackedWeight& weight, const int32_t* ids, const Matrix& out, const Context& context);

/// The weight itself, unless it is quantized. Then it is an ordinary one in the context's held memory.
PackedWeight decoded(const PackedWeight& weight, Context& context);

}  // namespace espalier::cuda
