// One overload of `run` for each kernel in engine/kernels.h, except for the matmuls of cuda/matmul/linear.h.
#pragma once

#include "cuda/context.h"

namespace espalier::cuda {

// rows.cu
void run(const kernel::PackWeight&, Context&);
void run(const kernel::Embed&, Context&);
void run(const kernel::GatherRows&, Context&);
void run(const kernel::ScatterAddRows&, Context&);
void run(const kernel::SumRows&, Context&);
void run(const kernel::CopyColumns&, Context&);
// pointwise.cu
void run(const kernel::Round&, Context&);
void run(const kernel::Add&, Context&);
void run(const kernel::Activation&, Context&);
void run(const kernel::ActivationBackward&, Context&);
void run(const kernel::ClampedSwiglu&, Context&);
void run(const kernel::ClampedSwigluBackward&, Context&);
// norm.cu
void run(const kernel::Norm&, Context&);
void run(const kernel::NormBackward&, Context&);
// rope.cu
void run(const kernel::RopeAngles&, Context&);
void run(const kernel::Rope&, Context&);
// cuda/matmul/per_head.cu
void run(const kernel::HeadLinear&, Context&);
void run(const kernel::HeadLinearBackward&, Context&);
// cuda/attention
void run(const kernel::Attention&, Context&);
void run(const kernel::AttentionBackward&, Context&);
// cuda/experts
void run(const kernel::Route&, Context&);
void run(const kernel::RouteBackward&, Context&);
void run(const kernel::ExpertLinear&, Context&);
void run(const kernel::ExpertLinearBackward&, Context&);
void run(const kernel::ExpertLora&, Context&);
void run(const kernel::ExpertLoraBackward&, Context&);
void run(const kernel::Combine&, Context&);
void run(const kernel::CombineBackward&, Context&);
// sample.cu and score.cu
void run(const kernel::Sample&, Context&);
void run(const kernel::Score&, Context&);
// images.cu
void run(const kernel::Softmax&, Context&);
void run(const kernel::SoftmaxBackward&, Context&);
void run(const kernel::ScaleRows&, Context&);
void run(const kernel::Gelu&, Context&);
// optimizer.cu
void run(const kernel::SumSquares&, Context&);
void run(const kernel::AdamW&, Context&);

}  // namespace espalier::cuda
