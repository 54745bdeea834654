#pragma once

#include "engine/parameter.h"

namespace espalier {

/// One step's settings, as `torch.optim.AdamW` and `clip_grad_norm_` define them.
struct OptimizerStep {
  /// Counted from 1.
  int64_t step = 1;
  double learningRate = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0;
  /// 0 turns clipping off.
  double gradClipNorm = 0;
};

/// Applies and clears the gradients, and returns their norm before clipping.
/// If that is not finite, it only clears them. Every rank must call it, and each updates its own shards.
double stepAdamW(Device& device, Ranks& ranks, std::span<Parameter> parameters,
                 const OptimizerStep& settings);

}  // namespace espalier
