#pragma once

#include "engine/check.h"
#include "engine/op.h"

namespace espalier::ops {

/// `x * weight^T`, plus a bias and an adapter's layer if there are any.
class Linear final : public Op {
 public:
  explicit Linear(const OpSetup& setup) {
    setup.expect(1, 1, 1, 2);
    const Parameter& weight = *setup.weights[0];
    require(weight.isMatrix() && weight.cols() == setup.inputWidths[0], weight.spec().name,
            " must be a matrix with ", setup.inputWidths[0], " inputs");
    if (setup.weights.size() == 2) setup.expectVector(1, weight.rows());
    traits = {.width = weight.rows(), .savedToTrain = 0b1, .skipsGradients = true, .isLinear = true};
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::Linear{c.input(0), c.packedWeight(0), c.vectorWeight(1), c.output()});
    const LoraLayer* lora = c.lora();
    if (!lora) return;
    c.device().launch(
        kernel::Lora{c.input(0), lora->down->packed(), lora->up->packed(), lora->scale, c.output()});
  }

  void backward(OpContext& c) const override {
    const Output dX = c.inputGradient(0);
    c.device().launch(kernel::LinearBackward{c.input(0), c.packedWeight(0), c.outputGradient(), dX,
                                             c.weightGradient(0), c.weightGradient(1)});
    const LoraLayer* lora = c.lora();
    if (!lora) return;
    c.device().launch(kernel::LoraBackward{
        .x = c.input(0),
        .down = lora->down->packed(),
        .up = lora->up->packed(),
        .scale = lora->scale,
        .dOut = c.outputGradient(),
        .dX = dX,
        .dDown = lora->down->gradient(),
        .dUp = lora->up->gradient(),
    });
  }
};

}  // namespace espalier::ops
