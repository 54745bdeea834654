// Activation checkpointing and 8-bit moments, on each device.
#include <cmath>

#include "ops/reference/reference.h"
#include "test/devices.h"

namespace espalier::test {

namespace {

/// One weight and its optimizer, fed with gradients that are made up. A row ends in a part of a vector.
class LoneWeight {
 public:
  static constexpr int64_t kRows = 19;
  static constexpr int64_t kCols = 301;
  static constexpr int64_t kSize = kRows * kCols;

  LoneWeight(std::shared_ptr<Device> device, Dtype dtype, bool adam8bit)
      : device_(std::move(device)),
        weight(*device_, alone_, {"lone", {kRows, kCols}}, dtype, true, WeightUse::layer) {
    weight.setAdam8bit(adam8bit);
  }

  void step(int64_t step, const std::vector<float>& gradient) {
    weight.write(WeightPart::gradient, gradient);
    stepAdamW(*device_, alone_, {&weight, 1}, {.step = step, .learningRate = 1e-3, .epsilon = 1e-12});
  }

  void copyFrom(LoneWeight& other) {
    for (WeightPart part : {WeightPart::value, WeightPart::firstMoment, WeightPart::secondMoment}) {
      weight.write(part, other.weight.read(part));
    }
  }

 private:
  std::shared_ptr<Device> device_;
  Ranks alone_{*device_, {}};

 public:
  Parameter weight;
};

/// Noise round a mean, in sizes that span a factor of 1,000 within a block.
std::vector<float> noisyGradient(int64_t step, float size = 1) {
  std::mt19937 random(step);
  std::vector<float> gradient(LoneWeight::kSize);
  for (size_t i = 0; i < gradient.size(); i++) {
    const float mean = i % 2 ? 0.3f : -0.3f;
    gradient[i] = std::ldexp(size * (mean + random() * 0x1p-31f - 1), -static_cast<int>(i % 11));
  }
  return gradient;
}

double relativeDistance(const std::vector<float>& actual, const std::vector<float>& expected) {
  const int64_t size = std::ssize(expected);
  return std::sqrt(reference::sum(size, [&](int64_t i) { return std::pow(actual[i] - expected[i], 2); }) /
                   reference::sum(size, [&](int64_t i) { return std::pow(expected[i], 2); }));
}

class Savers : public OnEachDevice {};

TEST_P(Savers, CheckpointingLeavesEveryGradientAsItWas) {
  for (const std::string& name : caseNames()) {
    const Case& of = caseNamed(name);
    const Batch batch = randomBatch(of);
    const auto gradients = [&](bool checkpointing, int32_t pieceRows) {
      const auto model = makeModel(device(), of, dtype());
      model->configure({.activationCheckpointing = checkpointing});
      forward(*model, batch);
      for (int32_t end = of.nodes; end > 0; end -= pieceRows) {
        backward(*model, sliceOf(batch, std::max(0, end - pieceRows), end));
      }
      return partsOf(*model, of, WeightPart::gradient);
    };
    for (int32_t pieceRows : {of.nodes, of.nodes / 3 + 1}) {
      EXPECT_EQ(gradients(true, pieceRows), gradients(false, pieceRows)) << name << " by " << pieceRows;
    }
  }
}

TEST_P(Savers, AStepLeavesTheComputeCopyAsLoadingWould) {
  const Case& of = caseNamed("transformer");
  const Batch batch = randomBatch(of);
  for (bool adam8bit : {false, true}) {
    const auto trained = makeModel(device(2), of, dtype());
    trained->configure({.adam8bit = adam8bit});
    backward(*trained, batch);
    trained->step({.learningRate = 1e-2});
    const auto loaded = makeModel(device(), of, dtype());
    const auto values = partsOf(*trained, of, WeightPart::value);
    for (size_t i = 0; i < values.size(); i++) loaded->parameter(i).write(WeightPart::value, values[i]);
    EXPECT_EQ(forward(*trained, batch).logprobs, forward(*loaded, batch).logprobs);
  }
}

TEST_P(Savers, Adam8bitMatchesTheReference) {
  LoneWeight actual(device(2), dtype(), true);
  LoneWeight expected(reference::makeDevice(), dtype(), true);
  for (int step = 1; step <= 4; step++) {
    actual.copyFrom(expected);
    actual.step(step, noisyGradient(step));
    expected.step(step, noisyGradient(step));
    EXPECT_TRUE(close(actual.weight.read(WeightPart::value), expected.weight.read(WeightPart::value), 2e-6));
    EXPECT_EQ(actual.weight.read(WeightPart::gradient), std::vector<float>(LoneWeight::kSize));
    for (WeightPart part : {WeightPart::firstMoment, WeightPart::secondMoment}) {
      const auto ours = actual.weight.read(part);
      const auto theirs = expected.weight.read(part);
      // The reference's doubles may tip a rare number over to the next code.
      EXPECT_LE(reference::sum(LoneWeight::kSize, [&](int64_t i) { return ours[i] != theirs[i]; }), 3);
    }
  }
}

TEST_P(Savers, Adam8bitGoesOnExactlyFromWhatWasReadAtAnyNumberOfThreads) {
  LoneWeight undisturbed(device(1), dtype(), true);
  LoneWeight resumed(device(3), dtype(), true);
  for (int step = 1; step <= 10; step++) {
    if (step == 5) resumed.copyFrom(undisturbed);
    std::vector<float> gradient = noisyGradient(step);
    gradient[7] = 1e9;
    gradient[400] = 0;
    undisturbed.step(step, gradient);
    if (step >= 5) resumed.step(step, gradient);
  }
  for (WeightPart part : {WeightPart::value, WeightPart::firstMoment, WeightPart::secondMoment}) {
    const std::vector<float> whole = undisturbed.weight.read(part);
    EXPECT_EQ(resumed.weight.read(part), whole);
    EXPECT_EQ(resumed.weight.read(part, 17, 2),
              std::vector(whole.end() - 2 * LoneWeight::kCols, whole.end()));
  }
}

TEST_P(Savers, Adam8bitFollowsFloat32EvenAsGradientsShrink) {
  LoneWeight coded(device(), dtype(), true);
  LoneWeight exact(device(), dtype(), false);
  for (int step = 1; step <= 1000; step++) {
    const std::vector<float> gradient = noisyGradient(step, step <= 300 ? 1 : 0.1);
    coded.step(step, gradient);
    exact.step(step, gradient);
  }
  EXPECT_LT(relativeDistance(coded.weight.read(WeightPart::value), exact.weight.read(WeightPart::value)),
            0.1);
  // Rounding to the nearest code would have left the second moment twice as large.
  const auto ours = coded.weight.read(WeightPart::secondMoment);
  const auto theirs = exact.weight.read(WeightPart::secondMoment);
  const double ratios = reference::sum(LoneWeight::kSize, [&](int64_t i) { return ours[i] / theirs[i]; });
  EXPECT_NEAR(ratios / LoneWeight::kSize, 1, 0.02);
}

TEST_P(Savers, Adam8bitTakesNoLongStepBesideAHugeGradient) {
  LoneWeight lone(device(), dtype(), true);
  std::vector<float> gradient = noisyGradient(1, 1e-3);
  for (size_t i = 0; i < gradient.size(); i += 100) gradient[i] = 10;
  lone.step(1, gradient);
  for (float second : lone.weight.read(WeightPart::secondMoment)) ASSERT_GT(second, 0);
  lone.step(2, std::vector<float>(LoneWeight::kSize));
  for (float value : lone.weight.read(WeightPart::value)) ASSERT_LT(std::abs(value), 2e-3);
}

INSTANTIATE_TEST_SUITE_P(EachDevice, Savers, Savers::all(), Savers::nameOf);

}  // namespace

}  // namespace espalier::test
