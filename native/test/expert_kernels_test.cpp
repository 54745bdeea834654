// The kernels of a mixture of experts, on each device.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/parameter.h"
#include "test/devices.h"
#include "test/side.h"

namespace espalier::test {

namespace {

struct ExpertSizes {
  int64_t rows;
  int64_t slots;
  int64_t experts;
  int64_t inputs;
  int64_t outputs;
};

/// Among them: experts that nobody chooses, one that takes more rows than are gathered at once, and odd
/// sides.
constexpr ExpertSizes kExpertSizes[] = {
    {1, 2, 9, 33, 17}, {29, 3, 7, 71, 21}, {40, 2, 3, 64, 128}, {531, 1, 1, 8, 5}, {9, 1, 40, 16, 3}};

Floats randomRoutes(int64_t rows, int64_t slots, int64_t experts) {
  std::mt19937 random(5);
  Floats ids(experts);
  std::iota(ids.begin(), ids.end(), 0.0f);
  Floats routes;
  for (int64_t row = 0; row < rows; row++) {
    std::shuffle(ids.begin(), ids.end(), random);
    routes.insert(routes.end(), ids.begin(), ids.begin() + slots);
    for (int64_t slot = 0; slot < slots; slot++) routes.push_back(random() % 100 / 64.0f);
  }
  return routes;
}

Matrix routesOn(Side& s, const ExpertSizes& size) {
  return s.matrix(size.rows, 2 * size.slots, Dtype::float32,
                  randomRoutes(size.rows, size.slots, size.experts));
}

class ExpertKernels : public OnEachDevice {
 protected:
  double tolerance() const { return dtype() == Dtype::float32 ? 1e-5 : 1.5e-2; }

  /// The routes of one row.
  Floats route(const Floats& logits, int64_t slots, const Routing& routing, const Floats& bias = {}) const {
    Side s(device());
    const auto row = [&](const Floats& of) { return s.matrix(1, std::ssize(of), Dtype::float32, of); };
    const Matrix routes = s.poisoned(1, 2 * slots);
    s.launch(kernel::Route{row(logits), bias.empty() ? Matrix{} : row(bias), routing, routes});
    return s.read(routes);
  }

  Floats choose(const Floats& logits, int64_t slots, const Routing& routing, const Floats& bias = {}) const {
    const Floats routes = route(logits, slots, routing, bias);
    return {routes.begin(), routes.begin() + slots};
  }
};

TEST_P(ExpertKernels, RoutingMatchesTheReference) {
  if (dtype() != Dtype::float32) return;
  const std::tuple<int64_t, int64_t, Routing, bool> routers[] = {
      {1, 1, {}, false},
      {37, 4, {.scale = 1.5}, false},
      {128, 8, {.normalise = true}, false},
      {21, 3, {.sigmoid = true}, true},
      {12, 4, {false, true, 1, 6, 2}, false},
      {256, 8, {true, true, 2.5, 8, 4}, true},
      {Routing::kMostExperts, Routing::kMostSlots, {true, true, 2.8}, true}};
  for (const auto& router : routers) {
    const auto body = [&](Side& s) {
      const auto [experts, slots, routing, biased] = router;
      constexpr int64_t kRows = 11;
      const Matrix logits = s.random(kRows, experts);
      const Matrix routes = s.poisoned(kRows, 2 * slots);
      s.launch(
          kernel::Route{logits, biased ? s.random(1, experts, dtype(), 0.2) : Matrix{}, routing, routes});
      const Output dLogits = s.output(kRows, experts, dtype(), experts % 2 == 1);
      s.launch(kernel::RouteBackward{logits, routing, routes, s.random(kRows, 2 * slots), dLogits});
      std::vector<Floats> results{{}, {}, s.read(dLogits)};
      const Floats both = s.read(routes);
      for (size_t i = 0; i < both.size(); i++) results[i / slots % 2].push_back(both[i]);
      return results;
    };
    EXPECT_TRUE(matchesReference(device(2), tolerance(), body)) << std::get<0>(router) << " experts";
  }
}

TEST_P(ExpertKernels, RoutingFollowsItsRulesAtTheEdges) {
  EXPECT_EQ(route({1, 3, 3, 0, 3}, 2, {.normalise = true}), (Floats{1, 2, 0.5, 0.5}));
  // Scores that round to 0 or 1 are still told apart.
  EXPECT_EQ(choose({-300, 0, -200}, 2, {}), (Floats{1, 2}));
  EXPECT_EQ(choose({30, 50, 40}, 2, {.sigmoid = true}), (Floats{1, 2}));
  // The bias chooses, and does not weigh.
  EXPECT_EQ(route({2, 0, 1}, 1, {.sigmoid = true, .scale = 3}, {0, 1, 0}), (Floats{1, 1.5}));
  // The best expert's group loses on its second, and a dropped group stays out when every key is negative.
  const Routing grouped{true, false, 1, 3, 1};
  EXPECT_EQ(choose({9, -9, 1, 2, 2, 1}, 2, grouped), (Floats{3, 2}));
  EXPECT_EQ(choose({9, -9, 1, 2, 2, 1}, 2, grouped, Floats(6, -5)), (Floats{3, 2}));

  EXPECT_EQ(choose(Floats(4, -INFINITY), 3, {}), (Floats{0, 1, 2}));
  EXPECT_EQ(choose(Floats(6, NAN), 2, grouped), (Floats{0, 1}));
  const Floats broken = route({5, NAN, 1}, 1, {.sigmoid = true});
  EXPECT_EQ(broken[0], 1);
  EXPECT_TRUE(std::isnan(broken[1]));
}

TEST_P(ExpertKernels, NormalisingLeavesNoGradientOnExpertsThatWereNotChosen) {
  Side s(device());
  const Matrix logits = s.matrix(1, 4, Dtype::float32, {0.3, 1.7, -0.2, 0.9});
  const Matrix routes = s.poisoned(1, 4);
  const Output dLogits = s.output(1, 4, Dtype::float32, false);
  s.launch(kernel::Route{logits, {}, {.normalise = true}, routes});
  s.launch(kernel::RouteBackward{logits, {.normalise = true}, routes, s.random(1, 4), dLogits});
  const Floats gradient = s.read(dLogits);
  EXPECT_EQ((Floats{gradient[0], gradient[2]}), Floats(2, 0));
  EXPECT_NE(gradient[1], 0);
}

TEST_P(ExpertKernels, LinearMatchesTheReference) {
  for (const ExpertSizes& size : kExpertSizes) {
    for (bool shared : {true, false}) {
      const auto body = [&](Side& s) {
        const auto [rows, slots, experts, inputs, outputs] = size;
        const Matrix routes = routesOn(s, size);
        const Matrix x = s.random(rows, shared ? inputs : slots * inputs, dtype());
        const PackedWeight weight = s.weight(experts * outputs, inputs, dtype());
        const Matrix out = s.poisoned(rows, slots * outputs, dtype());
        s.launch(kernel::ExpertLinear{x, routes, experts, weight,
                                      shared ? s.random(1, experts * outputs) : Matrix{}, out});
        const Matrix dOut = s.random(rows, out.cols, dtype());
        const Output dX = s.output(rows, x.cols, dtype(), false);
        const Output added = s.output(rows, x.cols, dtype(), true);
        const Matrix dWeight = s.random(experts * outputs, inputs);
        const Matrix dBias = s.random(1, experts * outputs);
        s.launch(kernel::ExpertLinearBackward{x, routes, experts, weight, dOut, dX, dWeight, dBias});
        s.launch(kernel::ExpertLinearBackward{{}, routes, experts, weight, dOut, added, {}, {}});
        return std::vector{s.read(out), s.read(dX), s.read(added), s.read(dWeight), s.read(dBias)};
      };
      EXPECT_TRUE(matchesReference(device(2), tolerance(), body)) << size.rows << " rows, shared " << shared;
    }
  }
}

TEST_P(ExpertKernels, LoraMatchesTheReference) {
  for (const ExpertSizes& size : kExpertSizes) {
    const auto body = [&](Side& s) {
      const auto [rows, slots, experts, inputs, outputs] = size;
      const int64_t rank = rows % 2 ? 3 : 16;
      const Matrix routes = routesOn(s, size);
      const Matrix x = s.random(rows, slots == 3 ? slots * inputs : inputs, dtype());
      const PackedWeight down = s.weight(experts * rank, inputs, dtype());
      const PackedWeight up = s.weight(experts * outputs, rank, dtype());
      const Matrix out = s.random(rows, slots * outputs, dtype());
      s.launch(kernel::ExpertLora{x, routes, experts, down, up, 1.7f, out});
      const Matrix dOut = s.random(rows, out.cols, dtype());
      const Matrix dX = s.random(rows, x.cols, dtype());
      const Matrix dDown = s.random(experts * rank, inputs);
      const Matrix dUp = s.random(experts * outputs, rank);
      s.launch(kernel::ExpertLoraBackward{x, routes, experts, down, up, 1.7f, dOut, dX, dDown, dUp});
      s.launch(kernel::ExpertLoraBackward{x, routes, experts, down, up, 1.7f, dOut, {}, {}, dUp});
      return std::vector{s.read(out), s.read(dX), s.read(dDown), s.read(dUp)};
    };
    EXPECT_TRUE(matchesReference(device(2), tolerance(), body)) << size.rows << " rows";
  }
}

TEST_P(ExpertKernels, CombineMatchesTheReference) {
  for (const ExpertSizes& size : kExpertSizes) {
    const auto body = [&](Side& s) {
      const auto [rows, slots, experts, inputs, width] = size;
      const Matrix routes = routesOn(s, size);
      const Matrix x = s.random(rows, slots * width, dtype());
      const Matrix out = s.poisoned(rows, width, dtype());
      s.launch(kernel::Combine{x, routes, out});
      const Matrix dOut = s.random(rows, width, dtype());
      const Output dX = s.output(rows, x.cols, dtype(), slots == 3);
      const Output dRoutes = s.output(rows, routes.cols, Dtype::float32, slots == 3);
      s.launch(kernel::CombineBackward{x, routes, dOut, dX, dRoutes});
      s.launch(kernel::CombineBackward{x, routes, dOut, {dX, true}, {}});
      s.launch(kernel::CombineBackward{x, routes, dOut, {}, {dRoutes, true}});
      return std::vector{s.read(out), s.read(dX), s.read(dRoutes)};
    };
    EXPECT_TRUE(matchesReference(device(2), tolerance(), body)) << size.rows << " rows";
  }
}

TEST_P(ExpertKernels, ARowHasTheSameBitsInAnyBatchAndFromQuantizedWeightsAsFromTheirNumbers) {
  constexpr int64_t kRows = 70, kSlots = 2, kExperts = 5, kInputs = 64, kOutputs = 27;
  Side s(device(3));
  const auto stack = [&](const Floats& values, bool quantized) {
    Parameter weight(s.device(), s.ranks(), {"stack", {kExperts * kOutputs, kInputs}}, dtype(), false,
                     WeightUse::layer);
    if (quantized) weight.quantize();
    weight.write(WeightPart::value, values);
    return weight;
  };
  Parameter coded = stack(s.numbers(kExperts * kOutputs * kInputs), true);
  Parameter decoded = stack(coded.read(WeightPart::value), false);
  const PackedWeight down = s.weight(kExperts * 3, kInputs, dtype());
  const PackedWeight up = s.weight(kExperts * kOutputs, 3, dtype());
  const Floats allX = s.numbers(kRows * kInputs);
  const Floats allRoutes = randomRoutes(kRows, kSlots, kExperts);
  const auto lastRows = [&](int64_t rows, Parameter& weight) {
    const auto last = [&](const Floats& all, int64_t cols, Dtype type) {
      return s.matrix(rows, cols, type, {all.end() - rows * cols, all.end()});
    };
    const Matrix x = last(allX, kInputs, dtype());
    const Matrix routes = last(allRoutes, 2 * kSlots, Dtype::float32);
    const Matrix out = s.poisoned(rows, kSlots * kOutputs, dtype());
    s.launch(kernel::ExpertLinear{x, routes, kExperts, weight.packed(), {}, out});
    s.launch(kernel::ExpertLora{x, routes, kExperts, down, up, 0.3f, out});
    const Output dX = s.output(rows, kInputs, dtype(), false);
    s.launch(kernel::ExpertLinearBackward{{}, routes, kExperts, weight.packed(), out, dX, {}, {}});
    return std::pair{s.read(out), s.read(dX)};
  };
  const auto whole = lastRows(kRows, decoded);
  EXPECT_EQ(lastRows(kRows, coded), whole);
  for (int64_t rows : {1, 6}) {
    const Floats expected(whole.first.end() - rows * kSlots * kOutputs, whole.first.end());
    EXPECT_EQ(lastRows(rows, decoded).first, expected) << rows << " rows";
    EXPECT_EQ(lastRows(rows, coded).first, expected) << rows << " rows";
  }
}

INSTANTIATE_TEST_SUITE_P(EachDevice, ExpertKernels, ExpertKernels::all(), ExpertKernels::nameOf);

}  // namespace

}  // namespace espalier::test
