// One overload of `run` for each kernel in engine/kernels.h.
#pragma once

#include "cpu/workers.h"

namespace espalier::cpu::ESPALIER_PATH {

int64_t packedBytes(int64_t outputs, int64_t inputs, Dtype dtype);

// linear.cpp
void run(const kernel::PackWeight&, Workers&);
void run(const kernel::Embed&, Workers&);
void run(const kernel::Linear&, Workers&);
void run(const kernel::LinearBackward&, Workers&);
void run(const kernel::Lora&, Workers&);
void run(const kernel::LoraBackward&, Workers&);
// per_head.cpp
void run(const kernel::HeadLinear&, Workers&);
void run(const kernel::HeadLinearBackward&, Workers&);
// rows.cpp
void run(const kernel::GatherRows&, Workers&);
void run(const kernel::ScatterAddRows&, Workers&);
void run(const kernel::SumRows&, Workers&);
void run(const kernel::CopyColumns&, Workers&);
// pointwise.cpp
void run(const kernel::Round&, Workers&);
void run(const kernel::Add&, Workers&);
void run(const kernel::Activation&, Workers&);
void run(const kernel::ActivationBackward&, Workers&);
void run(const kernel::ClampedSwiglu&, Workers&);
void run(const kernel::ClampedSwigluBackward&, Workers&);
// norm.cpp
void run(const kernel::Norm&, Workers&);
void run(const kernel::NormBackward&, Workers&);
// rope.cpp
void run(const kernel::RopeAngles&, Workers&);
void run(const kernel::Rope&, Workers&);
// attention.cpp
void run(const kernel::Attention&, Workers&);
void run(const kernel::AttentionBackward&, Workers&);
// routing.cpp
void run(const kernel::Route&, Workers&);
void run(const kernel::RouteBackward&, Workers&);
void run(const kernel::Combine&, Workers&);
void run(const kernel::CombineBackward&, Workers&);
// experts.cpp
void run(const kernel::ExpertLinear&, Workers&);
void run(const kernel::ExpertLinearBackward&, Workers&);
void run(const kernel::ExpertLora&, Workers&);
void run(const kernel::ExpertLoraBackward&, Workers&);
// sample.cpp and score.cpp
void run(const kernel::Sample&, Workers&);
void run(const kernel::Score&, Workers&);
// images.cpp
void run(const kernel::Softmax&, Workers&);
void run(const kernel::SoftmaxBackward&, Workers&);
void run(const kernel::ScaleRows&, Workers&);
void run(const kernel::Gelu&, Workers&);
// optimizer.cpp
void run(const kernel::SumSquares&, Workers&);
void run(const kernel::AdamW&, Workers&);

inline float* rowOf(const Matrix& matrix, int64_t row) {
  return matrix.data.raw + row * matrix.cols;
}

}  // namespace espalier::cpu::ESPALIER_PATH
