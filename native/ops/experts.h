// A mixture of experts is three ops, so that the activations between its layers are the ordinary ones.
#pragma once

#include "engine/check.h"
#include "engine/op.h"

namespace espalier::ops {

/// Chooses each row's experts from its logits.
class Route final : public Op {
 public:
  explicit Route(const OpSetup& setup)
      : routing_{.sigmoid = setup.count("sigmoid") != 0,
                 .normalise = setup.count("normalise") != 0,
                 .scale = static_cast<float>(setup.number("scale")),
                 .groups = setup.count("groups"),
                 .keptGroups = setup.count("keptGroups")} {
    setup.expect(1, 1, 0, 1);
    const int64_t experts = setup.inputWidths[0];
    const int64_t slots = setup.count("topK");
    const int64_t groups = routing_.groups;
    require(experts <= Routing::kMostExperts, "it takes at most ", Routing::kMostExperts, " experts");
    require(groups == 1 || (groups > 1 && experts % groups == 0 && experts / groups >= 2), experts,
            " experts do not make ", groups, " equal groups of two or more");
    require(routing_.keptGroups >= 1 && routing_.keptGroups <= groups, "it must keep 1 to ", groups,
            " groups");
    const int64_t most = std::min(Routing::kMostSlots, experts / groups * routing_.keptGroups);
    require(slots >= 1 && slots <= most, "it can choose 1 to ", most, " experts, not ", slots);
    if (!setup.weights.empty()) {
      setup.expectVector(0, experts);
      const WeightSpec& bias = setup.weights[0]->spec();
      require(bias.frozen, bias.name, " gets no gradient, so it must be frozen");
    }
    traits = {.width = 2 * slots, .savedInputs = 0b1, .savesOutput = true, .needsFloat32 = true};
    // In BF16, close logits would tie, and the lower index would win.
    traits.float32Inputs = 0b1;
    traits.routesAmong = experts;
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::Route{c.input(0), c.vectorWeight(0), routing_, c.output()});
  }

  void backward(OpContext& c) const override {
    c.device().launch(
        kernel::RouteBackward{c.input(0), routing_, c.output(), c.outputGradient(), c.inputGradient(0)});
  }

 private:
  Routing routing_;
};

/// The slots of an op's second input. Kernels trust its ids, so nothing but a route op may supply it.
inline int64_t slotsOf(const OpSetup& setup) {
  require(setup.inputTraits[1]->routesAmong > 0, "its second input must be a route op");
  return setup.inputWidths[1] / 2;
}

/// `Linear` for each slot, with its expert's part of a stacked weight.
class ExpertLinear final : public Op {
 public:
  explicit ExpertLinear(const OpSetup& setup) {
    setup.expect(2, 2, 1, 2);
    const int64_t slots = slotsOf(setup);
    const int64_t experts = setup.inputTraits[1]->routesAmong;
    const int64_t width = setup.inputWidths[0];
    const Parameter& weight = *setup.weights[0];
    require(weight.isMatrix() && weight.rows() % experts == 0, weight.spec().name, " must be a stack of ",
            experts, " matrices");
    require(width == weight.cols() || width == slots * weight.cols(), "its input must be ", weight.cols(),
            " wide, or that for each of ", slots, " slots");
    if (setup.weights.size() == 2) setup.expectVector(1, weight.rows());
    traits = {.width = weight.rows() / experts * slots,
              .savedInputs = 0b10,
              .savedToTrain = 0b1,
              .skipsGradients = true,
              .isLinear = true};
    traits.stacked = experts;
  }

  void forward(const OpContext& c) const override {
    const Matrix x = c.input(0);
    const Matrix routes = c.input(1);
    c.device().launch(
        kernel::ExpertLinear{x, routes, traits.stacked, c.packedWeight(0), c.vectorWeight(1), c.output()});
    const LoraLayer* lora = c.lora();
    if (!lora) return;
    c.device().launch(kernel::ExpertLora{x, routes, traits.stacked, lora->down->packed(), lora->up->packed(),
                                         lora->scale, c.output()});
  }

  void backward(OpContext& c) const override {
    const Output dX = c.inputGradient(0);
    const Matrix dWeight = c.weightGradient(0);
    const Matrix dBias = c.weightGradient(1);
    if (dX.data || dWeight.data || dBias.data) {
      c.device().launch(kernel::ExpertLinearBackward{
          c.input(0), c.input(1), traits.stacked, c.packedWeight(0), c.outputGradient(), dX, dWeight, dBias});
    }
    const LoraLayer* lora = c.lora();
    if (!lora) return;
    c.device().launch(kernel::ExpertLoraBackward{
        .x = c.input(0),
        .routes = c.input(1),
        .experts = traits.stacked,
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

/// The weighted sum of each row's slots. The router learns through this alone.
class Combine final : public Op {
 public:
  explicit Combine(const OpSetup& setup) {
    setup.expect(2, 2, 0, 0);
    const int64_t slots = slotsOf(setup);
    require(setup.inputWidths[0] % slots == 0, "its input must have ", slots, " equal slots");
    traits = {.width = setup.inputWidths[0] / slots, .savedInputs = 0b11, .skipsGradients = true};
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::Combine{c.input(0), c.input(1), c.output()});
  }

  void backward(OpContext& c) const override {
    c.device().launch(kernel::CombineBackward{c.input(0), c.input(1), c.outputGradient(), c.inputGradient(0),
                                              c.inputGradient(1)});
  }
};

}  // namespace espalier::ops
