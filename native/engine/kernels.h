// Everything that a device can be asked to compute. native/ops/reference defines each result in plain loops.
//
// A forward kernel must be batch-invariant: a row's result may not depend on the other rows, on the row's
// place among them, or on the number of threads. The other kernels need only be repeatable at any number of
// threads.
#pragma once

#include <variant>

#include "engine/expert_kernels.h"
#include "engine/image_kernels.h"
#include "engine/per_head_kernels.h"
#include "engine/tensor.h"

namespace espalier {

class AttentionPlan;

/// The distribution of one row of logits: the softmax of `logits * inverseTemperature` over a support.
struct Distribution {
  static constexpr int32_t kEverything = 0;
  static constexpr int32_t kBitmask = -1;

  float inverseTemperature = 1;
  /// `kEverything`, `kBitmask`, or the number of ids that list the support.
  int32_t supportSize = kEverything;
  /// Where the bitmask or the ids begin in the pass's support words.
  int64_t supportOffset = 0;
};

/// How to draw one token. Top-k narrows the support first, and then top-p.
struct Draw {
  /// In [0, 1). It picks a token by cumulative probability, in the order of the ids.
  double uniform = 0;
  float topP = 1;
  /// 0 keeps everything.
  int32_t topK = 0;
  bool greedy = false;

  constexpr bool narrows() const { return topP < 1 || topK > 0; }
};

/// A node's coordinates for multimodal rope: its time, row and column. In text, all three are equal.
constexpr int kRopeAxes = 3;

enum class ActivationFunction { silu, geluTanh };

namespace kernel {

/// Rounds `source` to the target's dtype, or quantizes it, and lays it out as the rows from `firstRow` on.
struct PackWeight {
  Matrix source;
  PackedWeight target;
  /// This is a multiple of `kRowsPackedTogether`, and so are the source's rows unless they are the last.
  int64_t firstRow = 0;
};

/// `target = source`, rounded to `dtype` but still stored as float32.
struct Round {
  Matrix source;
  Matrix target;
  Dtype dtype;
};

/// `out[i] = table[ids[i] - firstId]`, or zeros if there is no such row. A quantized table has every id.
struct Embed {
  PackedWeight table;
  DevicePointer<int32_t> ids;
  Matrix out;
  int32_t firstId = 0;
};

/// `out[i] = source[ids[i]]`.
struct GatherRows {
  Matrix source;
  DevicePointer<int32_t> ids;
  Matrix out;
};

/// `target[ids[i] - firstId] += source[i]`, if there is such a row. Ids may repeat. The target may be absent.
struct ScatterAddRows {
  Matrix source;
  DevicePointer<int32_t> ids;
  Matrix target;
  int32_t firstId = 0;
};

/// `out`, which has one row, is the first row of `source` plus the second, plus the third, and so on.
struct SumRows {
  Matrix source;
  Matrix out;
};

/// Copies `width` columns of every row.
struct CopyColumns {
  Matrix source;
  int64_t sourceStart;
  Output target;
  int64_t targetStart;
  int64_t width;
};

struct Add {
  Matrix a;
  Matrix b;
  Matrix out;
};

/// `out = x * weight^T + bias`. With BF16 weights, a device may round `x` to BF16 too.
struct Linear {
  Matrix x;
  PackedWeight weight;
  Matrix bias;
  Matrix out;
};

/// Gives `dX`, and adds to `dWeight` and `dBias`. Any of them may be absent, and only `dWeight` needs `x`.
struct LinearBackward {
  Matrix x;
  PackedWeight weight;
  Matrix dOut;
  Output dX;
  Matrix dWeight;
  Matrix dBias;
};

/// LoRA (Hu et al., 2021): `out += scale * (x * down^T) * up^T`. The two weights have one dtype, and if that
/// is BF16, a device may round `x` and the product in brackets to it. An `up` of zeros leaves `out` as it
/// was.
struct Lora {
  Matrix x;
  PackedWeight down;
  PackedWeight up;
  float scale;
  Matrix out;
};

/// Adds to `dX`, `dDown` and `dUp`. Any of them may be absent.
struct LoraBackward {
  Matrix x;
  PackedWeight down;
  PackedWeight up;
  float scale;
  Matrix dOut;
  Matrix dX;
  Matrix dDown;
  Matrix dUp;
};

/// RMS norm of each row, or layer norm if `centred`.
struct Norm {
  Matrix x;
  Matrix gain;
  Matrix bias;
  float epsilon;
  bool centred;
  Matrix out;
};

/// Gives `dX`, and adds to `dGain` and `dBias`. Any of them may be absent.
struct NormBackward {
  Matrix x;
  Matrix gain;
  float epsilon;
  bool centred;
  Matrix dOut;
  Output dX;
  Matrix dGain;
  Matrix dBias;
};

/// Each row of `out` is the cosines, then the sines, of `position * inverseFrequencies`, times `scale`.
struct RopeAngles {
  DevicePointer<int32_t> positions;
  DevicePointer<float> inverseFrequencies;
  float scale;
  Matrix out;
  /// If present, each row has `kRopeAxes` positions, and this says which of them each frequency takes.
  DevicePointer<int32_t> axes{};

  constexpr int32_t positionOf(int64_t row, int64_t frequency) const {
    return positions.raw[axes.raw ? row * kRopeAxes + axes.raw[frequency] : row];
  }
};

/// Rotates each head, which is `angles.cols` wide. Rotating the other way is the backward pass.
struct Rope {
  Matrix x;
  Matrix angles;
  bool inverse;
  Output out;
  /// Neighbouring columns make a pair, and not those half a head apart.
  bool interleaved = false;
};

/// `out = function(x)`, times `up` if that is present.
struct Activation {
  ActivationFunction function;
  Matrix x;
  Matrix up;
  Matrix out;
};

struct ActivationBackward {
  ActivationFunction function;
  Matrix x;
  Matrix up;
  Matrix dOut;
  Output dX;
  Output dUp;
};

/// gpt-oss's gate: `out = g * sigmoid(steepness * g) * (u + 1)`, where `g` is `x` but at most `limit`, and
/// `u` is `up` but within `limit` of zero.
struct ClampedSwiglu {
  Matrix x;
  Matrix up;
  float steepness;
  float limit;
  Matrix out;
};

/// A number that is exactly at the limit has a gradient, as in PyTorch.
struct ClampedSwigluBackward {
  Matrix x;
  Matrix up;
  float steepness;
  float limit;
  Matrix dOut;
  Output dX;
  Output dUp;
};

/// Stores each row's key and value in its slot. Then each row attends to its own slot and its ancestors'.
struct Attention {
  Matrix query;
  Matrix key;
  Matrix value;
  KvStore store;
  const AttentionPlan* plan;
  float scale;
  Matrix out;
  /// Unless it is 0, a row sees only this many slots, counting its own. It must be among the plan's windows.
  int32_t window = 0;
  /// If present, a score for each query head, which is not scaled. It joins every softmax, with a value of 0.
  Matrix sinks{};
};

/// Adds to the gradients of every slot attended to. Then moves those of the rows' own slots, including what
/// earlier passes left there, into `dKey` and `dValue`. Ancestors outside the pass keep theirs.
struct AttentionBackward {
  Matrix query;
  KvStore store;
  const AttentionPlan* plan;
  float scale;
  Matrix out;
  Matrix dOut;
  Output dQuery;
  Output dKey;
  Output dValue;
  int32_t window = 0;
  Matrix sinks{};
  /// It is added to, if present.
  Matrix dSinks{};
};

/// Draws a token from each row. Its logprob and entropy equal `Score`'s under the support that was kept.
struct Sample {
  Matrix logits;
  DevicePointer<Distribution> distributions;
  DevicePointer<uint32_t> supportWords;
  DevicePointer<Draw> draws;
  DevicePointer<int32_t> tokens;
  DevicePointer<float> logprobs;
  DevicePointer<float> entropy;
  /// A bitmask per row, written only for rows whose draw narrows.
  DevicePointer<uint32_t> kept;
  /// The `topCount` likeliest ids per row, padded with -1, and their logprobs.
  int64_t topCount;
  DevicePointer<int32_t> topIds;
  DevicePointer<float> topLogprobs;
};

/// Row `i` scores the targets from `firstTargets[i]` up to `firstTargets[i + 1]`. If gradients are given, it
/// also writes `dLogits`, which is either BF16 or the logits' own memory.
struct Score {
  Matrix logits;
  DevicePointer<Distribution> distributions;
  DevicePointer<uint32_t> supportWords;
  DevicePointer<int32_t> firstTargets;
  /// This and the rest have one entry per target.
  DevicePointer<int32_t> targets;
  DevicePointer<float> logprobs;
  DevicePointer<float> entropy;
  DevicePointer<float> dLogprobs;
  DevicePointer<float> dEntropy;
  Matrix dLogits;
};

struct SumSquares {
  Matrix x;
  DevicePointer<double> out;
};

/// One step of AdamW (Loshchilov and Hutter, 2019), which also sets the gradient to zero.
struct AdamW {
  /// A number for each of the weight's: either `values`, or the 8-bit form that moment_code.h defines.
  struct Moment {
    DevicePointer<float> values{};
    DevicePointer<uint8_t> codes{};
    /// `[rows, blocksPerRow]`.
    DevicePointer<float> scales{};
  };

  Matrix weight;
  Matrix gradient;
  /// Both have one form. The weight is updated from their new values before those are rounded.
  Moment firstMoment;
  Moment secondMoment;
  /// If present, it is left as `PackWeight` of the new weight would leave it.
  PackedWeight packed;
  /// Decides how 8-bit moments are rounded.
  uint32_t noiseKey;
  /// What clipping multiplies the gradient by.
  float gradientScale;
  /// `1 - beta1` and `1 - beta2`, which float32 holds more exactly than the betas.
  float firstRate;
  float secondRate;
  float epsilon;
  /// `1 - learningRate * weightDecay`.
  float decay;
  /// `learningRate / (1 - beta1^step)`.
  float stepSize;
  /// `1 / sqrt(1 - beta2^step)`.
  float secondCorrection;
};

}  // namespace kernel

using Kernel =
    std::variant<kernel::PackWeight, kernel::Round, kernel::Embed, kernel::GatherRows, kernel::ScatterAddRows,
                 kernel::SumRows, kernel::CopyColumns, kernel::Add, kernel::Linear, kernel::LinearBackward,
                 kernel::Lora, kernel::LoraBackward, kernel::Norm, kernel::NormBackward, kernel::RopeAngles,
                 kernel::Rope, kernel::Activation, kernel::ActivationBackward, kernel::ClampedSwiglu,
                 kernel::ClampedSwigluBackward, kernel::Attention, kernel::AttentionBackward, kernel::Sample,
                 kernel::Score, kernel::SumSquares, kernel::AdamW, kernel::Route, kernel::RouteBackward,
                 kernel::Combine, kernel::CombineBackward, kernel::ExpertLinear, kernel::ExpertLinearBackward,
                 kernel::ExpertLora, kernel::ExpertLoraBackward, kernel::Softmax, kernel::SoftmaxBackward,
                 kernel::ScaleRows, kernel::Gelu, kernel::HeadLinear, kernel::HeadLinearBackward>;

}  // namespace espalier
