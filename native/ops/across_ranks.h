// The two ends of a stretch of graph that a replica's ranks share out (Shoeybi et al., 2019, Megatron-LM).
#pragma once

#include "engine/check.h"
#include "engine/op.h"

namespace espalier::ops {

inline Ranks& ranksOf(const OpSetup& setup) {
  setup.expect(1, 1, 0, 0);
  require(setup.ranks && setup.ranks->placement().tpSize > 1, "it needs a model that is split across ranks");
  return *setup.ranks;
}

/// A value that every rank has, and of which each makes its own use. So its gradient is their sum.
class ToRanks final : public Op {
 public:
  explicit ToRanks(const OpSetup& setup) : ranks_(ranksOf(setup)) {
    const OpTraits& input = *setup.inputTraits[0];
    traits = {.width = input.width, .isCheap = true, .needsFloat32 = input.needsFloat32};
    traits.routesAmong = input.routesAmong;
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::CopyColumns{c.input(0), 0, {c.output(), false}, 0, traits.width});
  }

  void backward(OpContext& c) const override { ranks_.sum(c.outputGradient(), c.inputGradient(0)); }

 private:
  Ranks& ranks_;
};

/// The sum of the ranks' partial results.
class SumRanks final : public Op {
 public:
  explicit SumRanks(const OpSetup& setup) : ranks_(ranksOf(setup)) {
    traits = {.width = setup.inputWidths[0], .needsFloat32 = setup.inputTraits[0]->needsFloat32};
  }

  void forward(const OpContext& c) const override { ranks_.sum(c.input(0), {c.output(), false}); }

  void backward(OpContext& c) const override {
    c.device().launch(kernel::CopyColumns{c.outputGradient(), 0, c.inputGradient(0), 0, traits.width});
  }

 private:
  Ranks& ranks_;
};

}  // namespace espalier::ops
