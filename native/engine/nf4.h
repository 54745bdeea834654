// 4-bit NormalFloat (Dettmers et al., 2023, "QLoRA"), as bitsandbytes computes it without double
// quantization. A block of 64 numbers keeps its largest magnitude as a float32, and for each number the
// nearest of 16 levels.
#pragma once

#include <span>

#include "engine/tensor.h"

namespace espalier::nf4 {

constexpr int64_t kBlock = 64;
constexpr int kCodes = 16;
constexpr int kCodeBits = 4;
constexpr int kCodesPerWord = 32 / kCodeBits;
/// A block's codes and its scale.
constexpr int64_t kBlockWords = kBlock / kCodesPerWord + 1;

/// Quantiles of the normal distribution. It is a struct so that a GPU's kernel can make its own copy.
struct Levels {
  float at[kCodes];

  /// A number over its block's scale has a code above `code` if it is greater than this.
  constexpr float boundAbove(int code) const { return (at[code] + at[code + 1]) / 2; }

  /// `inverseScale` is `1 / scale`. A block of zeros makes the product NaN, and its codes do not matter.
  constexpr uint32_t codeOf(float number, float inverseScale) const {
    uint32_t code = 0;
    for (int below = 0; below < kCodes - 1; below++) code += number * inverseScale > boundAbove(below);
    return code;
  }
};

inline constexpr Levels kLevels{{-1.0f, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f,
                                 -0.28444138169288635f, -0.18477343022823334f, -0.09105003625154495f, 0.0f,
                                 0.07958029955625534f, 0.16093020141124725f, 0.24611230194568634f,
                                 0.33791524171829224f, 0.44070982933044434f, 0.5626170039176941f,
                                 0.7229568362236023f, 1.0f}};

/// A block's scale, once it has also seen this magnitude. NaN stays, so that a broken weight shows.
template <class Number>
constexpr Number widenedScale(Number scale, Number magnitude) {
  return ((magnitude > scale) | (magnitude != magnitude)) ? magnitude : scale;
}

/// What a quantized weight takes on every device. Its inputs are whole blocks.
constexpr int64_t packedBytes(int64_t outputs, int64_t inputs) {
  return roundUp(outputs, kRowsPackedTogether) * (inputs / kBlock) * kBlockWords * 4;
}

/// Replaces each number by what its code stands for. The last block may be short.
void roundToLevels(std::span<float> numbers);

}  // namespace espalier::nf4
