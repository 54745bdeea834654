#pragma once

#include "engine/check.h"
#include "engine/op.h"

namespace espalier::ops {

/// Looks up each node's token, or its position, in a table. A table that has only the ids from `first`
/// on, of a `vocabulary` that ranks share out, gives zeros for the rest.
class Embed final : public Op {
 public:
  explicit Embed(const OpSetup& setup) : byPosition_(setup.count("byPosition") != 0) {
    setup.expect(0, 0, 1, 1);
    const Parameter& table = *setup.weights[0];
    require(table.isMatrix(), table.spec().name, " must be a matrix");
    traits = {.width = table.cols(), .needsFloat32 = true};
    (byPosition_ ? traits.positionLimit : traits.tokenLimit) = table.rows();
    if (!setup.spec.attributes.contains("vocabulary")) return;
    firstId_ = static_cast<int32_t>(setup.count("first"));
    traits.tokenLimit = setup.count("vocabulary");
  }

  void forward(const OpContext& c) const override {
    c.device().launch(kernel::Embed{c.packedWeight(0), ids(c), c.output(), firstId_});
  }

  void backward(OpContext& c) const override {
    c.device().launch(kernel::ScatterAddRows{c.outputGradient(), ids(c), c.weightGradient(0), firstId_});
  }

 private:
  DevicePointer<int32_t> ids(const OpContext& c) const { return byPosition_ ? c.positions() : c.tokens(); }

  bool byPosition_;
  int32_t firstId_ = 0;
};

}  // namespace espalier::ops
