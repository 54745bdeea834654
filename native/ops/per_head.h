// Ops that treat each of a row's equal heads alone.
#pragma once

#include "engine/check.h"
#include "engine/op.h"

namespace espalier::ops {

/// The number of heads, which must divide every input.
inline int64_t countHeads(const OpSetup& setup) {
  const int64_t heads = setup.count("heads");
  for (int64_t width : setup.inputWidths) {
    require(heads > 0 && width % heads == 0, heads, " heads do not fit the width ", width);
  }
  return heads;
}

/// The same numbers, with a row for each head.
inline Matrix byHead(const Matrix& matrix, int64_t heads) {
  return matrix.withCols(matrix.cols / heads);
}

/// A range of each head's columns.
class SliceHeads final : public Op {
 public:
  explicit SliceHeads(const OpSetup& setup)
      : heads_(countHeads(setup)), start_(setup.count("start")), width_(setup.count("width")) {
    setup.expect(1, 1, 0, 0);
    require(width_ > 0 && start_ + width_ <= setup.inputWidths[0] / heads_, "it lies outside a head");
    traits = {.width = heads_ * width_, .isCheap = true};
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::CopyColumns{
        byHead(c.input(0), heads_), start_, {byHead(c.output(), heads_), false}, 0, width_});
  }

  void backward(OpContext& c) const override {
    const Output dX = c.inputGradient(0);
    if (!dX.accumulate) zero(c.device(), dX);
    c.device().launch(kernel::CopyColumns{
        byHead(c.outputGradient(), heads_), 0, {byHead(dX, heads_), true}, start_, width_});
  }

 private:
  int64_t heads_;
  int64_t start_;
  int64_t width_;
};

/// Each head of the first input, followed by the same head of the second.
class JoinHeads final : public Op {
 public:
  explicit JoinHeads(const OpSetup& setup) : heads_(countHeads(setup)) {
    setup.expect(2, 2, 0, 0);
    secondStart_ = setup.inputWidths[0] / heads_;
    traits = {.width = setup.inputWidths[0] + setup.inputWidths[1], .skipsGradients = true};
  }

  void forward(const OpContext& c) const override {
    for (int input : {0, 1}) {
      const Matrix x = byHead(c.input(input), heads_);
      c.device().launch(
          kernel::CopyColumns{x, 0, {byHead(c.output(), heads_), false}, input * secondStart_, x.cols});
    }
  }

  void backward(OpContext& c) const override {
    for (int input : {0, 1}) {
      const Output dX = c.inputGradient(input);
      if (!dX.data) continue;
      c.device().launch(kernel::CopyColumns{byHead(c.outputGradient(), heads_), input * secondStart_,
                                            Output{byHead(dX, heads_), dX.accumulate}, 0, dX.cols / heads_});
    }
  }

 private:
  int64_t heads_;
  int64_t secondStart_;
};

/// Multiplies each head by its own rows of a weight, or by their transpose. An adapter's layer on the weight
/// acts on those rows as it would in a linear layer.
class HeadLinear final : public Op {
 public:
  explicit HeadLinear(const OpSetup& setup)
      : rows_{countHeads(setup), setup.count("start"), setup.count("rows")},
        transposed_(setup.count("transposed") != 0) {
    setup.expect(1, 1, 1, 1);
    const Parameter& weight = *setup.weights[0];
    const auto [heads, first, count] = rows_;
    require(weight.isMatrix() && weight.rows() % heads == 0 && count > 0 &&
                first + count <= weight.rows() / heads,
            weight.spec().name, " does not have ", count, " rows from row ", first, " on for each of ", heads,
            " heads");
    const int64_t inputs = transposed_ ? count : weight.cols();
    require(setup.inputWidths[0] == heads * inputs, "each head of its input must be ", inputs, " wide");
    traits = {.width = heads * (transposed_ ? weight.cols() : count),
              .savedToTrain = 0b1,
              .skipsGradients = true,
              .isLinear = true};
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::HeadLinear{c.input(0), weightsOf(c), c.output()});
  }

  void backward(OpContext& c) const override {
    const LoraLayer* lora = c.lora();
    c.device().launch(kernel::HeadLinearBackward{
        .x = c.input(0),
        .by = weightsOf(c),
        .dOut = c.outputGradient(),
        .dX = c.inputGradient(0),
        .dWeight = c.weightGradient(0),
        .dDown = lora ? lora->down->gradient() : Matrix{},
        .dUp = lora ? lora->up->gradient() : Matrix{},
    });
  }

 private:
  kernel::HeadWeights weightsOf(const OpContext& c) const {
    const LoraLayer* lora = c.lora();
    if (!lora) return {c.packedWeight(0), rows_, transposed_};
    return {c.packedWeight(0), rows_, transposed_, lora->down->packed(), lora->up->packed(), lora->scale};
  }

  kernel::HeadRows rows_;
  bool transposed_;
};

}  // namespace espalier::ops
