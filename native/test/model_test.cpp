// Whole models on each device, against the reference and against themselves.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/reference/reference.h"
#include "test/devices.h"

namespace espalier::test {

namespace {

class Models : public OnEachDevice {
 protected:
  /// BF16 kernels round their inputs to 8 bits, which the reference does not.
  double tolerance() const { return dtype() == Dtype::float32 ? 3e-5 : 4e-2; }

  const Case& transformer_ = caseNamed("transformer");
  const Batch batch_ = randomBatch(transformer_);
};

TEST_P(Models, MatchesTheReference) {
  for (const std::string& name : caseNames()) {
    SCOPED_TRACE(name);
    const Case& of = caseNamed(name);
    const Batch batch = randomBatch(of);
    const auto model = makeModel(device(3), of, dtype());
    const auto plain = makeModel(reference::makeDevice(), of, dtype());
    const Scores expected = backward(*plain, batch);
    // The second pass meets stale working memory, and must add to the first one's gradients.
    backward(*model, batch);
    const Scores actual = backward(*model, batch);
    EXPECT_TRUE(close(actual.logprobs, expected.logprobs, tolerance() / 2));
    EXPECT_TRUE(close(actual.entropy, expected.entropy, tolerance() / 2));
    for (size_t i = 0; i < of.graph.weights.size(); i++) {
      std::vector<float> twice = plain->parameter(i).read(WeightPart::gradient);
      for (float& entry : twice) entry *= 2;
      EXPECT_TRUE(close(model->parameter(i).read(WeightPart::gradient), twice, tolerance()))
          << "weight " << i;
    }
  }
}

TEST_P(Models, ScoresDoNotDependOnHowRowsAreBatched) {
  for (const char* name : {"transformer", "headsOf64", "headsOf128", "linearWithManyInputs", "experts",
                           "windowsAndSinks", "latentAttention", "latentOf512"}) {
    const Case& of = caseNamed(name);
    const Batch batch = randomBatch(of);
    const Scores whole = backward(*makeModel(device(1), of, dtype()), batch);
    for (int32_t rows : {1, 2, 7, 50}) {
      const auto model = makeModel(device(2), of, dtype());
      Scores joined;
      for (int32_t begin = 0; begin < of.nodes; begin += rows) {
        const Scores part = forward(*model, sliceOf(batch, begin, std::min(of.nodes, begin + rows)));
        joined.logprobs.insert(joined.logprobs.end(), part.logprobs.begin(), part.logprobs.end());
        joined.entropy.insert(joined.entropy.end(), part.entropy.begin(), part.entropy.end());
      }
      EXPECT_EQ(joined.logprobs, whole.logprobs) << of.name << ", " << rows << " rows at a time";
      EXPECT_EQ(joined.entropy, whole.entropy) << of.name << ", " << rows << " rows at a time";
    }
  }
}

TEST_P(Models, TrainingIsRepeatableAtAnyNumberOfThreads) {
  const auto train = [&](int threads) {
    const auto model = makeModel(device(threads), transformer_, dtype());
    for (int step = 1; step <= 2; step++) {
      backward(*model, batch_);
      model->step({.step = step, .learningRate = 1e-2, .weightDecay = 0.1, .gradClipNorm = 1});
    }
    return partsOf(*model, transformer_, WeightPart::value);
  };
  const auto alone = train(1);
  EXPECT_EQ(train(2), alone);
  EXPECT_EQ(train(5), alone);
}

TEST_P(Models, AdamWMatchesTheReference) {
  const Case& of = caseNamed("linear");
  const auto model = makeModel(device(2), of, dtype());
  const auto plain = makeModel(reference::makeDevice(), of, dtype());
  for (int step = 1; step <= 3; step++) {
    backward(*plain, randomBatch(of));
    const auto gradients = partsOf(*plain, of, WeightPart::gradient);
    for (size_t i = 0; i < gradients.size(); i++)
      model->parameter(i).write(WeightPart::gradient, gradients[i]);
    const OptimizerStep settings{step, 1e-2, 0.8, 0.95, 1e-8, 0.1, step == 2 ? 0.0 : 0.5};
    EXPECT_NEAR(model->step(settings) / plain->step(settings), 1, 1e-6);
  }
  for (WeightPart part :
       {WeightPart::value, WeightPart::gradient, WeightPart::firstMoment, WeightPart::secondMoment}) {
    for (size_t i = 0; i < of.graph.weights.size(); i++) {
      EXPECT_TRUE(close(model->parameter(i).read(part), plain->parameter(i).read(part), 2e-6));
    }
  }
}

TEST_P(Models, AFrozenWeightReadsBackRoundedToItsDtype) {
  const auto owner = device(2);
  Ranks alone(*owner, {});
  Parameter weight(*owner, alone, {"frozen", {67, 35}}, dtype(), false, WeightUse::layer);
  std::vector<float> values(67 * 35);
  for (size_t i = 0; i < values.size(); i++) values[i] = 1 + i * 0x1p-9f;  // Many are ties in BF16.
  weight.write(WeightPart::value, values);
  for (float& value : values) value = reference::roundTo(dtype(), value);
  EXPECT_EQ(weight.read(WeightPart::value), values);
}

std::vector<Draw> randomDraws(size_t count) {
  std::mt19937 random(4);
  std::vector<Draw> draws;
  for (size_t i = 0; i < count; i++) {
    draws.push_back({random() / 0x1p32, std::array{1.0f, 0.9f, 0.0f}[random() % 3],
                     std::array{0, 0, 7, 1000}[random() % 4], random() % 8 == 0});
  }
  return draws;
}

TEST_P(Models, SamplesMatchTheReference) {
  const Case& of = caseNamed("linear");
  const Batch batch = randomBatch(of);
  const std::vector<Draw> draws = randomDraws(batch.queries.rows.size());
  const auto sample = [&](std::shared_ptr<Device> on) {
    return makeModel(std::move(on), of, Dtype::float32)->sample(batch.nodes, batch.queries, draws, 6);
  };
  const Samples actual = sample(device(2));
  const Samples expected = sample(reference::makeDevice());
  EXPECT_EQ(actual.tokens, expected.tokens);
  EXPECT_EQ(actual.kept, expected.kept);
  EXPECT_EQ(actual.topIds, expected.topIds);
  EXPECT_TRUE(close(actual.scores.logprobs, expected.scores.logprobs, 1e-5));
  EXPECT_TRUE(close(actual.scores.entropy, expected.scores.entropy, 1e-5));
}

TEST_P(Models, ASampleScoresAsItWasDrawn) {
  const auto model = makeModel(device(2), transformer_, dtype());
  const std::vector<Draw> draws = randomDraws(batch_.queries.rows.size());
  const Samples samples = model->sample(batch_.nodes, batch_.queries, draws, 0);

  Batch drawn{batch_.nodes, batch_.queries, {{0}, samples.tokens, {}, {}}};
  const int64_t keptAt = std::ssize(drawn.queries.supportWords);
  drawn.queries.supportWords.insert(drawn.queries.supportWords.end(), samples.kept.begin(),
                                    samples.kept.end());
  for (size_t i = 0; i < draws.size(); i++) {
    drawn.targets.first.push_back(i + 1);
    if (!draws[i].narrows()) continue;
    drawn.queries.distributions[i].supportSize = Distribution::kBitmask;
    drawn.queries.distributions[i].supportOffset = keptAt + i * samples.kept.size() / draws.size();
  }
  const Scores scores = forward(*model, drawn);
  EXPECT_EQ(scores.logprobs, samples.scores.logprobs);
  EXPECT_EQ(scores.entropy, samples.scores.entropy);
}

TEST_P(Models, NaNWeightsGiveNaNAndLeaveTheOptimizerAlone) {
  const auto model = makeModel(device(2), transformer_, dtype());
  model->parameter(1).write(WeightPart::value, std::vector<float>(40, NAN));
  const Samples samples =
      model->sample(batch_.nodes, batch_.queries, randomDraws(batch_.queries.rows.size()), 3);
  for (float logprob : samples.scores.logprobs) ASSERT_TRUE(std::isnan(logprob));

  const std::vector<float> before = model->parameter(0).read(WeightPart::value);
  backward(*model, batch_);
  EXPECT_TRUE(std::isnan(model->step({.learningRate = 1})));
  EXPECT_EQ(model->parameter(0).read(WeightPart::value), before);
  EXPECT_EQ(model->step({.learningRate = 0}), 0);
}

INSTANTIATE_TEST_SUITE_P(EachDevice, Models, Models::all(), Models::nameOf);

}  // namespace

}  // namespace espalier::test
