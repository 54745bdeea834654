#include "engine/executor.h"

#include <algorithm>
#include <utility>

#include "engine/check.h"

namespace espalier {

namespace {
/// Padding the row count to this keeps every array of the arena aligned to 64 bytes.
constexpr int64_t kRowAlignment = 16;
/// For all of a node's activations together. It keeps the size of any arena or cache from overflowing.
constexpr int64_t kMostActivations = int64_t{1} << 32;
}  // namespace

Executor::Executor(Device& device, const Graph& graph, std::span<Parameter> parameters, Dtype dtype,
                   const ImageSetup& images, Ranks* ranks)
    : device_(device),
      graph_(graph),
      parameters_(parameters),
      imageSetup_(images),
      ranks_(ranks),
      positionLimit_(graph.contextLength),
      arena_(device, 0, Usage::working),
      tokens_(device),
      positions_(device) {
  for (const OpSpec& spec : graph.ops) {
    try {
      buildOp(spec, dtype);
    } catch (const std::invalid_argument& cause) {
      require(false, "Op ", ops_.size(), " (", spec.kind, ") of the model's ",
              images.isTower() ? "vision tower: " : "graph: ", cause.what(), ".");
    }
  }
  require(graph.hidden >= 0 && graph.hidden < std::ssize(ops_), "The graph's hidden state is not an op.");
  require(ops_[graph.hidden]->rowsPerNode == 1, "A vision tower must end with a row for each token.");
  if (!images.isTower()) checkHead();
  latestOutputs_.resize(ops_.size());
}

void Executor::checkHead() const {
  require(graph_.head >= 0 && graph_.head < std::ssize(parameters_), "The graph's head is not a weight.");
  const Parameter& head = parameters_[graph_.head];
  require(head.isMatrix() && head.cols() == ops_[graph_.hidden]->traits.width, "The head ", head.spec().name,
          " does not fit the hidden state.");
  require(!graph_.hasValueHead || head.rows() == 1, "The value head ", head.spec().name,
          " must have one row.");
}

int64_t Executor::rowsPerNodeOf(const OpSpec& spec, const OpTraits& traits) const {
  if (!imageSetup_.isTower()) return 1;
  const int64_t patches = imageSetup_.mergeSize * imageSetup_.mergeSize;
  require(traits.state.heads == 0 && (traits.startsFromPatches || !spec.inputs.empty()), "it needs tokens");
  const int64_t rows = spec.inputs.empty() ? patches : ops_[spec.inputs[0]]->rowsPerNode;
  for (int64_t input : spec.inputs) require(ops_[input]->rowsPerNode == rows, "it mixes patches with tokens");
  require(!traits.mergesPatches || rows == patches, "its input has been merged already");
  return traits.mergesPatches ? 1 : rows;
}

void Executor::buildOp(const OpSpec& spec, Dtype dtype) {
  OpSetup setup{device_, spec, {}, {}, {}, dtype, imageSetup_, ranks_};
  for (int64_t input : spec.inputs) {
    require(input >= 0 && input < std::ssize(ops_), "input ", input, " is not an earlier op");
    setup.inputWidths.push_back(ops_[input]->traits.width);
    setup.inputTraits.push_back(&ops_[input]->traits);
  }
  for (int64_t weight : spec.weights) {
    require(weight >= 0 && weight < std::ssize(parameters_), "there is no weight ", weight);
    setup.weights.push_back(&parameters_[weight]);
  }
  std::unique_ptr<Op> op = makeOp(setup);
  op->rowsPerNode = rowsPerNodeOf(spec, op->traits);
  const OpTraits& traits = op->traits;
  if (!traits.needsFloat32) op->dtype = device_.activationDtype(dtype);
  activations_ += op->rowsPerNode * traits.width;
  require(activations_ <= kMostActivations, "the activations up to it would not fit in any memory");
  readsCoordinates_ = readsCoordinates_ || traits.readsCoordinates;
  for (size_t i = 0; i < spec.inputs.size(); i++) {
    if (traits.float32Inputs >> i & 1) ops_[spec.inputs[i]]->dtype = Dtype::float32;
  }
  const KvShape& state = traits.state;
  if (state.heads > 0) queriesPerKey_ = std::max(queriesPerKey_, state.queryHeads / state.heads);
  if (traits.window > 0 && std::ranges::count(windows_, traits.window) == 0)
    windows_.push_back(traits.window);
  tokenLimit_ = std::min(tokenLimit_, traits.tokenLimit);
  positionLimit_ = std::min(positionLimit_, traits.positionLimit);
  ops_.push_back(std::move(op));
}

int64_t Executor::scratchFloats(int64_t tokens) const {
  int64_t most = 0;
  for (const auto& op : ops_) most = std::max(most, op->scratchFloats(tokens * op->rowsPerNode));
  return most;
}

std::vector<KvShape> Executor::stateShapes() const {
  std::vector<KvShape> shapes;
  for (const auto& op : ops_) shapes.push_back(op->traits.state);
  return shapes;
}

std::vector<int64_t> Executor::linearWeights() const {
  std::vector<int64_t> matrices(parameters_.size());
  std::vector<int64_t> others{graph_.head};
  for (size_t op = 0; op < ops_.size(); op++) {
    const std::vector<int64_t>& weights = graph_.ops[op].weights;
    const bool multiplies = ops_[op]->traits.isLinear;
    if (multiplies) {
      const int64_t earlier = std::exchange(matrices[weights[0]], ops_[op]->traits.stacked);
      if (earlier > 0 && earlier != matrices[weights[0]]) others.push_back(weights[0]);
    }
    others.insert(others.end(), weights.begin() + multiplies, weights.end());
  }
  for (int64_t weight : others) matrices[weight] = 0;
  return matrices;
}

const LoraLayer* Executor::loraOf(int64_t op, const Adapter* adapter) const {
  return adapter && ops_[op]->traits.isLinear ? adapter->layerOn(graph_.ops[op].weights[0]) : nullptr;
}

const MemoryPlan& Executor::planFor(Keep keep, const Adapter* adapter) const {
  const auto isFrozen = [&](int64_t weight) { return parameters_[weight].spec().frozen; };
  std::vector<bool> isTrained(ops_.size());
  for (size_t op = 0; op < ops_.size() && keep != Keep::nothing; op++) {
    isTrained[op] =
        adapter ? loraOf(op, adapter) != nullptr : !std::ranges::all_of(graph_.ops[op].weights, isFrozen);
    if (ops_[op]->traits.readsFeatures && !adapter) isTrained[op] = imageSetup_.trainsTower;
  }
  const auto found = plans_.find({keep, isTrained});
  if (found != plans_.end()) return found->second;
  return plans_[{keep, isTrained}] = planMemory(graph_, ops_, keep, isTrained);
}

void Executor::check(const Nodes& nodes) const {
  const size_t rows = nodes.tokens.size();
  require(rows > 0, "A pass needs at least one node.");
  require(nodes.positions.size() == rows && nodes.slots.size() == rows && nodes.parentSlots.size() == rows,
          "Every node needs a token, a position, a slot and a parent.");
  require(nodes.coordinates.empty() || nodes.coordinates.size() == rows * kRopeAxes, "Every node needs ",
          kRopeAxes, " coordinates, or none does.");
  for (int32_t token : nodes.tokens) {
    require(token >= 0 && token < tokenLimit_, "Token ", token, " is outside the vocabulary of ", tokenLimit_,
            ".");
  }
  for (int32_t position : nodes.positions) {
    require(position >= 0 && position < positionLimit_, "Position ", position, " is outside the context of ",
            positionLimit_, ".");
  }
}

void Executor::setCoordinates(const Nodes& nodes) {
  std::vector<int32_t> coordinates = nodes.coordinates;
  if (coordinates.empty()) {
    for (int32_t position : nodes.positions) coordinates.insert(coordinates.end(), kRopeAxes, position);
  }
  coordinates_.assign(coordinates);
}

Matrix Executor::forward(const Patches& patches, Keep keep) {
  const int64_t merge = imageSetup_.mergeSize;
  const int64_t tokensAcross = patches.columns / merge;
  memory_ = &planFor(keep, nullptr);
  rows_ = patches.rows / merge * tokensAcross;
  patchCoordinates_.clear();
  for (int64_t token = 0; token < rows_; token++) {
    for (int64_t patch = 0; patch < merge * merge; patch++) {
      const auto row = static_cast<int32_t>(token / tokensAcross * merge + patch / merge);
      const auto column = static_cast<int32_t>(token % tokensAcross * merge + patch % merge);
      patchCoordinates_.insert(patchCoordinates_.end(), {0, row, column});
    }
  }
  arena_.reserve(roundUp(rows_, kRowAlignment) * memory_->floatsPerRow);
  coordinates_.assign(patchCoordinates_);
  images_ = {{}, &patches, patchCoordinates_, scratch_.reserve(scratchFloats(rows_))};
  run(std::span(memory_->steps).first(ops_.size()));
  return valueOf(graph_.hidden);
}

void Executor::prepareEmpty(Keep keep, const Adapter* adapter) {
  keep_ = keep;
  adapter_ = adapter;
  memory_ = &planFor(keep, adapter);
  rows_ = 0;
}

void Executor::prepare(const Nodes& nodes, KvCache& cache, Keep keep, const Adapter* adapter,
                       std::vector<FeatureRows> features) {
  check(nodes);
  prepareEmpty(keep, adapter);
  TreeLayout tree = cache.link(nodes.slots, nodes.parentSlots);
  tree.queriesPerKey = queriesPerKey_;
  tree.windows = windows_;
  tree.withBackward = keep != Keep::nothing;
  attentionPlan_ = device_.planAttention(tree);
  cache_ = &cache;
  rows_ = std::ssize(nodes.tokens);
  arena_.reserve(roundUp(rows_, kRowAlignment) * memory_->floatsPerRow);
  tokens_.assign(nodes.tokens);
  positions_.assign(nodes.positions);
  if (readsCoordinates_) setCoordinates(nodes);
  images_ = {std::move(features)};
}

Matrix Executor::forward() {
  const auto steps = std::span(memory_->steps).first(ops_.size());
  // A recording holds only launches, and where images and gathered weights lie would be part of them.
  const bool exchanges = ranks_->placement().tpSize > 1 || ranks_->placement().shardWeights;
  if (keep_ != Keep::nothing || !images_.runs.empty() || exchanges) {
    run(steps);
  } else {
    const auto address = [](const auto& buffer) { return std::bit_cast<int64_t>(buffer.data()); };
    std::vector<int64_t> key{
        adapter_ ? adapter_->id() : -1, rows_, address(arena_), address(tokens_), address(positions_),
        address(coordinates_)};
    for (int64_t part : cache_->identity()) key.push_back(part);
    device_.repeat(std::move(key), *attentionPlan_, [&] { run(steps); });
    latestOutputs_[graph_.hidden] = steps[graph_.hidden].output;
  }
  return valueOf(graph_.hidden);
}

Matrix Executor::startBackward() {
  hasGradient_.assign(ops_.size(), false);
  if (!memory_->needsGradient[graph_.hidden] || rows_ == 0) return {};
  hasGradient_[graph_.hidden] = true;
  zero(device_, gradientOf(graph_.hidden));
  return gradientOf(graph_.hidden);
}

void Executor::backward() {
  run(std::span(memory_->steps).subspan(ops_.size()));
}

void Executor::run(std::span<const MemoryPlan::Step> steps) {
  for (const MemoryPlan::Step& step : steps) {
    current_ = step.op;
    // Exchanges follow the plan alone, so that every replica makes the same ones.
    for (int64_t weight : graph_.ops[current_].weights) parameters_[weight].gather(false);
    if (!step.isBackward) {
      latestOutputs_[current_] = step.output;
      if (rows_ > 0) ops_[current_]->forward(*this);
    } else if (hasGradient_[current_]) {
      ops_[current_]->backward(*this);
    }
    for (int64_t weight : graph_.ops[current_].weights) parameters_[weight].endUse();
    if (step.isBackward) reduceGradients();
  }
}

void Executor::reduceGradients() {
  const auto reduce = [](Parameter& weight) {
    if (weight.shard().reducesEachPass) weight.reduceGradient();
  };
  for (int64_t weight : graph_.ops[current_].weights) reduce(parameters_[weight]);
  if (const LoraLayer* layer = lora()) {
    reduce(*layer->down);
    reduce(*layer->up);
  }
}

Matrix Executor::arrayAt(int64_t offset, int64_t op) const {
  return {arena_.data() + offset * roundUp(rows_, kRowAlignment), rows_ * ops_[op]->rowsPerNode,
          ops_[op]->traits.width, ops_[op]->dtype};
}

Matrix Executor::input(size_t index) const {
  const std::vector<int64_t>& inputs = graph_.ops[current_].inputs;
  return index < inputs.size() ? valueOf(inputs[index]) : Matrix{};
}

Output Executor::inputGradient(size_t index) {
  const std::vector<int64_t>& inputs = graph_.ops[current_].inputs;
  if (index >= inputs.size()) return {};
  if (!memory_->needsGradient[inputs[index]] && ops_[current_]->traits.skipsGradients) return {};
  const bool written = hasGradient_[inputs[index]];
  hasGradient_[inputs[index]] = true;
  return {gradientOf(inputs[index]), written};
}

Parameter* Executor::weightOf(size_t index) const {
  const std::vector<int64_t>& weights = graph_.ops[current_].weights;
  return index < weights.size() ? &parameters_[weights[index]] : nullptr;
}

Matrix Executor::vectorWeight(size_t index) const {
  const Parameter* weight = weightOf(index);
  return weight ? weight->vector() : Matrix{};
}

Matrix Executor::weightGradient(size_t index) {
  Parameter* weight = weightOf(index);
  return weight && weight->isTrainable() ? weight->gradient() : Matrix{};
}

}  // namespace espalier
