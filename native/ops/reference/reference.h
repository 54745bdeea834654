// What each kernel computes, in plain loops and doubles. Only tests link this.
#pragma once

#include <vector>

#include "engine/device.h"

namespace espalier::reference {

/// A device made of these loops. It keeps weights row-major, as float32 rounded to their dtype or as NF4
/// blocks.
std::shared_ptr<Device> makeDevice();

/// Each row's slots, from its root down to its own.
struct Paths final : AttentionPlan {
  std::vector<std::vector<int32_t>> ofRow;
};

float roundTo(Dtype dtype, float value);

inline float& at(const Matrix& matrix, int64_t row, int64_t col) {
  return matrix.data.raw[row * matrix.cols + col];
}

inline void put(const Output& output, int64_t row, int64_t col, double value) {
  at(output, row, col) = static_cast<float>(output.accumulate ? at(output, row, col) + value : value);
}

template <class Body>
void forEachElement(const Matrix& matrix, const Body& body) {
  for (int64_t row = 0; row < matrix.rows; row++) {
    for (int64_t col = 0; col < matrix.cols; col++) body(row, col);
  }
}

template <class Term>
double sum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) total += term(i);
  return total;
}

// layers.cpp
void run(const kernel::PackWeight&);
void run(const kernel::Round&);
void run(const kernel::Embed&);
void run(const kernel::GatherRows&);
void run(const kernel::ScatterAddRows&);
void run(const kernel::SumRows&);
void run(const kernel::CopyColumns&);
void run(const kernel::Add&);
void run(const kernel::Linear&);
void run(const kernel::LinearBackward&);
void run(const kernel::Lora&);
void run(const kernel::LoraBackward&);
void run(const kernel::Norm&);
void run(const kernel::NormBackward&);
void run(const kernel::RopeAngles&);
void run(const kernel::Rope&);
void run(const kernel::Activation&);
void run(const kernel::ActivationBackward&);
void run(const kernel::ClampedSwiglu&);
void run(const kernel::ClampedSwigluBackward&);
// attention.cpp
void run(const kernel::Attention&);
void run(const kernel::AttentionBackward&);
// experts.cpp
void run(const kernel::Route&);
void run(const kernel::RouteBackward&);
void run(const kernel::Combine&);
void run(const kernel::CombineBackward&);
void run(const kernel::ExpertLinear&);
void run(const kernel::ExpertLinearBackward&);
void run(const kernel::ExpertLora&);
void run(const kernel::ExpertLoraBackward&);
// per_head.cpp
void run(const kernel::HeadLinear&);
void run(const kernel::HeadLinearBackward&);
// head.cpp
void run(const kernel::Sample&);
void run(const kernel::Score&);
// images.cpp
void run(const kernel::Softmax&);
void run(const kernel::SoftmaxBackward&);
void run(const kernel::ScaleRows&);
void run(const kernel::Gelu&);
// optimizer.cpp
void run(const kernel::SumSquares&);
void run(const kernel::AdamW&);

}  // namespace espalier::reference
