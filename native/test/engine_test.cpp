// What the engine refuses, and how it spends memory.
#include "cpu/cpu_device.h"
#include "test/cases.h"

namespace espalier::test {

namespace {

std::shared_ptr<Device> anyDevice() {
  return cpu::makeDevice(cpu::supportedPaths().front(), 1);
}

template <class Action>
std::string refusalOf(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_REFUSED(statement, words) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, refusalOf([&] { statement; }))

TEST(Engine, RefusesAGraphThatDoesNotFit) {
  const auto load = [](void (*damage)(Graph&)) {
    Graph graph = caseNamed("linear").graph;
    damage(graph);
    Model(anyDevice(), graph, Dtype::float32, false);
  };
  EXPECT_REFUSED(load([](Graph& g) { g.ops[1].kind = "convolve"; }), "(convolve)");
  EXPECT_REFUSED(load([](Graph& g) { g.ops[1].inputs = {1}; }), "not an earlier op");
  EXPECT_REFUSED(load([](Graph& g) { g.ops[1].inputs = {}; }), "cannot take 0 inputs");
  EXPECT_REFUSED(load([](Graph& g) { g.ops[1].weights = {9}; }), "no weight 9");
  EXPECT_REFUSED(load([](Graph& g) { g.ops[0].attributes.clear(); }), "byPosition");
  EXPECT_REFUSED(load([](Graph& g) { g.weights[1].shape[1]++; }), "131 inputs");
  EXPECT_REFUSED(load([](Graph& g) { g.weights[2].shape[0]++; }), "vector of 65");
  EXPECT_REFUSED(load([](Graph& g) { g.weights[0].shape[0] = -1; }), "dimension of -1");
  EXPECT_REFUSED(load([](Graph& g) { g.head = 0; }), "does not fit the hidden state");
  EXPECT_REFUSED(load([](Graph& g) { g.hidden = 7; }), "not an op");
}

TEST(Engine, RefusesSizesThatWouldOverflow) {
  const Graph& small = caseNamed("linear").graph;
  Graph wide = small;
  for (int64_t last = std::ssize(wide.ops) - 1; last < 70; last++) {
    wide.ops.push_back({"joinHeads", {last, last}, {}, {{"heads", {1}}}});
  }
  EXPECT_REFUSED(Model(anyDevice(), wide, Dtype::float32, true), "activations up to it would not fit");
  Graph heavy = small;
  heavy.weights.resize(200, {"huge", {1 << 26, 1 << 26}});
  EXPECT_REFUSED(Model(anyDevice(), heavy, Dtype::float32, true), "weights would not fit");
  EXPECT_REFUSED(Model(anyDevice(), small, Dtype::float32, true, {.worldSize = INT32_MAX}), "ranks");
}

TEST(Engine, SaysWhatAWeightNeedsBeforeItFailsToAllocateIt) {
  const auto device = anyDevice();
  Ranks alone(*device, {});
  Parameter huge(*device, alone, {"huge", {1 << 26, 1 << 26}}, Dtype::float32, true, WeightUse::layer);
  EXPECT_GE(huge.computeBytes(Dtype::float32, false), int64_t{4} << 52);
  EXPECT_EQ(huge.trainingBytes(false), int64_t{16} << 52);
  EXPECT_EQ(huge.trainingBytes(true), (int64_t{10} << 52) + (int64_t{8} << 44));
  EXPECT_THROW(huge.packed(), OutOfMemory);
}

TEST(Engine, RefusesABadPassAndThenRunsAGoodOne) {
  const Case& of = caseNamed("groupedAttention");
  const Batch good = randomBatch(of);
  const auto model = makeModel(anyDevice(), of, Dtype::float32);
  const Scores expected = forward(*model, good);
  const auto run = [&](void (*damage)(Batch&)) {
    Batch batch = good;
    damage(batch);
    backward(*model, batch);
  };
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.tokens[3] = 77; }), "outside the vocabulary of 77");
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.positions[3] = -1; }), "outside the context");
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.positions.pop_back(); }), "Every node needs");
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.slots[3] = 211; }), "outside the cache");
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.slots[3] = b.nodes.slots[2]; }), "Two nodes");
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.parentSlots[3] = 211; }), "holds no token");
  EXPECT_REFUSED(run([](Batch& b) { b.nodes.parentSlots[0] = b.nodes.slots[5]; }), "was overwritten");
  EXPECT_REFUSED(run([](Batch& b) { b.queries.rows[0] = 211; }), "no node 211");
  EXPECT_REFUSED(run([](Batch& b) { b.queries.distributions[0].inverseTemperature = NAN; }), "temperature");
  EXPECT_REFUSED(run([](Batch& b) { b.queries.supportWords.clear(); }), "outside the support words");
  EXPECT_REFUSED(run([](Batch& b) { b.targets.tokens[0] = -1; }), "outside the vocabulary");
  EXPECT_REFUSED(run([](Batch& b) { b.targets.tokens.assign(b.targets.tokens.size(), 6); }),
                 "outside the support of");
  EXPECT_REFUSED(run([](Batch& b) { b.targets.first[1] = 1 << 20; }), "not grouped");
  EXPECT_REFUSED(run([](Batch& b) { b.targets.dEntropy.pop_back(); }), "both gradients");
  EXPECT_REFUSED(model->sample(good.nodes, good.queries, {}, 0), "needs a draw");
  EXPECT_REFUSED(model->parameter(0).write(WeightPart::value, {}), "numbers, not 0");
  EXPECT_REFUSED(model->parameter(0).read(WeightPart::value, 70, 8), "does not have 8 rows");
  EXPECT_REFUSED(model->step({.learningRate = -1}), "learning rate");
  EXPECT_EQ(forward(*model, good).logprobs, expected.logprobs);
}

TEST(Engine, ReusesMemoryBetweenOps) {
  const auto model = makeModel(anyDevice(), caseNamed("transformer"), Dtype::float32);
  // Without reuse, the outputs alone would take over 2,000 floats a row, and their gradients as much again.
  EXPECT_LT(model->floatsPerRow(Keep::nothing), 500);
  EXPECT_LT(model->floatsPerRow(Keep::activations), 2000);
  EXPECT_LT(model->floatsPerRow(Keep::checkpoints), model->floatsPerRow(Keep::activations));
}

}  // namespace

}  // namespace espalier::test
