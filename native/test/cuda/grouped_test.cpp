// What the GPU's grouped products add to expert_kernels_test.cpp: every tile, uneven loads, and recording.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <set>

#include "cuda/experts/grouped.h"
#include "engine/parameter.h"
#include "test/cuda/support.h"

namespace espalier::test {

namespace {

struct ExpertLayer {
  int64_t rows;
  int64_t slots;
  int64_t experts;
  int64_t inputs;
  int64_t outputs;
};

/// Distinct experts for each row, from `first` up to `end`. If `crowded`, every row has the first of them.
Floats routesAmong(const ExpertLayer& layer, int first, int end, bool crowded, unsigned seed = 1) {
  std::mt19937 random(seed);
  Floats ids(end - first);
  Floats routes;
  for (int64_t row = 0; row < layer.rows; row++) {
    std::iota(ids.begin(), ids.end(), static_cast<float>(first));
    std::shuffle(ids.begin() + crowded, ids.end(), random);
    std::shuffle(ids.begin(), ids.begin() + layer.slots, random);
    routes.insert(routes.end(), ids.begin(), ids.begin() + layer.slots);
    routes.insert(routes.end(), layer.slots, 1.0f);
  }
  return routes;
}

/// Forward and backward. The first and last experts are NaN, and nobody chooses them.
std::vector<Floats> runCrowded(Side& s, const ExpertLayer& layer, Dtype dtype, bool quantized) {
  const auto [rows, slots, experts, inputs, outputs] = layer;
  Floats values = s.numbers(experts * outputs * inputs, 1 / std::sqrt(inputs));
  std::fill_n(values.begin(), outputs * inputs, NAN);
  std::fill_n(values.rbegin(), outputs * inputs, NAN);
  Parameter stack(s.device(), s.ranks(), {"stack", {experts * outputs, inputs}}, dtype, false,
                  WeightUse::layer);
  if (quantized) stack.quantize();
  stack.write(WeightPart::value, values);

  const Matrix routes = s.matrix(rows, 2 * slots, kFloat, routesAmong(layer, 1, experts - 1, true));
  const Matrix x = s.random(rows, inputs, dtype);
  const Matrix dOut = s.random(rows, slots * outputs, dtype);
  // Float32 results show a fault that BF16's tolerance would hide.
  const Matrix out = s.poisoned(rows, slots * outputs);
  const Output dX = s.output(rows, inputs, kFloat, quantized);
  const Matrix dWeight = quantized ? Matrix{} : s.random(experts * outputs, inputs);
  const Matrix dBias = s.random(1, experts * outputs);
  s.launch(kernel::ExpertLinear{x, routes, experts, stack.packed(), s.random(1, experts * outputs), out});
  s.launch(kernel::ExpertLinearBackward{x, routes, experts, stack.packed(), dOut, dX, dWeight, dBias});
  std::vector<Floats> results{s.read(out), s.read(dX), s.read(dBias)};
  if (!quantized) results.push_back(s.read(dWeight));
  return results;
}

TEST(Grouped, EveryTileMatchesTheReference) {
  // Round all of a tile's stages in each direction, past its edges, and past the columns summed at once.
  std::vector<ExpertLayer> layers{
      {19, 2, 5, 640, 11}, {3, 2, 5, 64, 328}, {70, 2, 5, 320, 9}, {197, 2, 5, 128, 72}};
  if (onRealGpu()) layers.insert(layers.end(), {{700, 4, 18, 576, 264}, {4500, 8, 130, 64, 24}});
  std::set<int32_t> tiles;
  for (const ExpertLayer& layer : layers) {
    tiles.insert(cuda::runRowsFor(layer.rows * layer.slots, layer.experts, true, false));
    for (bool quantized : {false, true}) {
      const auto body = [&](Side& s) { return runCrowded(s, layer, kBf16, quantized); };
      EXPECT_TRUE(matchesReference(1e-4, body)) << layer.rows << " rows, quantized " << quantized;
    }
  }
  EXPECT_EQ(tiles.size(), 3);
}

TEST(Grouped, Float32MatchesTheReference) {
  for (bool quantized : {false, true}) {
    const auto body = [&](Side& s) { return runCrowded(s, {19, 2, 5, 576, 3}, kFloat, quantized); };
    EXPECT_TRUE(matchesReference(toleranceOf(kFloat), body)) << "quantized " << quantized;
  }
}

TEST(Grouped, AnExpertHasTheBitsOfADenseLayerInAnyBatch) {
  // Qwen3-30B-A3B's gate, with fewer experts.
  const ExpertLayer whole =
      onRealGpu() ? ExpertLayer{2100, 8, 16, 2048, 768} : ExpertLayer{150, 2, 3, 200, 9};
  const auto [rows, slots, experts, inputs, outputs] = whole;
  Side s = cudaSide();
  const Floats routes = routesAmong(whole, 0, experts, false);
  const Matrix x = s.random(rows, inputs, kBf16);
  const PackedWeight stack = s.weight(experts * outputs, inputs, kBf16);
  const Matrix every = s.poisoned(rows, experts * outputs);
  s.launch(kernel::Linear{x, stack, {}, every});
  const Floats dense = s.read(every);
  Floats expected;
  for (int64_t pair = 0; pair < rows * slots; pair++) {
    const int64_t row = pair / slots;
    const auto expert = static_cast<int64_t>(routes[2 * row * slots + pair % slots]);
    const auto first = dense.begin() + (row * experts + expert) * outputs;
    expected.insert(expected.end(), first, first + outputs);
  }
  const Matrix all = s.matrix(rows, 2 * slots, kFloat, routes);
  for (int64_t count : {int64_t{1}, int64_t{20}, int64_t{70}, rows}) {
    const Matrix out = s.poisoned(count, slots * outputs);
    s.launch(kernel::ExpertLinear{
        {x.data, count, inputs, kBf16}, {all.data, count, all.cols}, experts, stack, {}, out});
    EXPECT_TRUE(close(s.read(out), std::span(expected).first(out.size()), 0)) << count << " rows";
  }
}

TEST(Grouped, ARecordedPassFollowsNewRoutes) {
  const ExpertLayer layer{21, 2, 6, 16, 8};
  const auto body = [&](Side& s) {
    const auto [rows, slots, experts, inputs, outputs] = layer;
    const int32_t zero[] = {0};
    const int32_t none[] = {-1};
    const SlotRun run[] = {{1, -1}};
    const auto plan = s.device().planAttention({zero, none, zero, run});
    const Matrix x = s.random(rows, inputs, kBf16);
    const PackedWeight stack = s.weight(experts * outputs, inputs, kBf16);
    const Matrix routes = s.zeros(rows, 2 * slots);
    const Matrix out = s.poisoned(rows, slots * outputs);
    std::vector<Floats> results;
    int calls = 0;
    for (int pass = 0; pass < 7; pass++) {
      const Floats chosen = routesAmong(layer, pass % 3, experts, pass % 2, pass);
      s.device().upload(std::as_bytes(std::span(chosen)), asBytes(routes.data));
      s.device().repeat({}, *plan, [&] {
        calls++;
        s.launch(kernel::ExpertLinear{x, routes, layer.experts, stack, {}, out});
      });
      results.push_back(s.read(out));
    }
    EXPECT_TRUE(!s.isCuda() || calls < 6) << "nothing was replayed";
    return results;
  };
  EXPECT_TRUE(matchesReference(1e-4, body));
}

TEST(Grouped, DISABLED_TimeExperts) {
  if (!onRealGpu()) GTEST_SKIP() << "It needs a real GPU.";
  std::printf("tokens experts  forward us  dX us  dWeight us  forward TFLOP/s\n");
  for (int64_t experts : {8, 32, 128}) {
    Side s = cudaSide();
    const PackedWeight stack = s.weight(experts * 768, 2048, kBf16);
    const Matrix dWeight = s.zeros(stack.outputs, stack.inputs);
    for (int64_t rows : {1, 256, 2048, 16384}) {
      const Matrix routes =
          s.matrix(rows, 16, kFloat, routesAmong({rows, 8, experts, 0, 0}, 0, experts, false));
      const Matrix x = s.random(rows, 2048, kBf16);
      const Matrix out = s.random(rows, 8 * 768, kBf16);
      const auto time = [&](const Kernel& k) { return 1e6 * timeOf(s.device(), [&] { s.launch(k); }); };
      const double forward = time(kernel::ExpertLinear{x, routes, experts, stack, {}, out});
      const double ofWeight =
          time(kernel::ExpertLinearBackward{x, routes, experts, stack, out, {}, dWeight, {}});
      const double ofX =
          time(kernel::ExpertLinearBackward{{}, routes, experts, stack, out, {x, false}, {}, {}});
      std::printf("%6d %7d %11.1f %6.1f %11.1f %16.1f\n", static_cast<int>(rows), static_cast<int>(experts),
                  forward, ofX, ofWeight, 2e-6 * out.size() * 2048 / forward);
    }
  }
}

}  // namespace

}  // namespace espalier::test
