#include "engine/model.h"

#include <algorithm>

#include "engine/check.h"

namespace espalier {

namespace {

/// In all of a model's weights. It keeps the sums of their sizes from overflowing.
constexpr int64_t kMostModelNumbers = int64_t{1} << 56;

bool uses(std::span<const OpSpec> ops, int64_t weight) {
  return std::ranges::any_of(ops,
                             [&](const OpSpec& op) { return std::ranges::count(op.weights, weight) > 0; });
}

std::vector<Parameter> makeParameters(Device& device, Ranks& ranks, const Graph& graph, Dtype dtype,
                                      bool trainable) {
  std::vector<Parameter> parameters;
  parameters.reserve(graph.weights.size());
  int64_t numbers = 0;
  for (const WeightSpec& spec : graph.weights) {
    const bool inTower = graph.tower && uses(graph.tower->ops, std::ssize(parameters));
    const Parameter& parameter = parameters.emplace_back(device, ranks, spec, dtype, trainable,
                                                         inTower ? WeightUse::irregular : WeightUse::layer);
    numbers += parameter.rows() * parameter.cols();
    require(numbers <= kMostModelNumbers, "The model's weights would not fit in any memory.");
  }
  return parameters;
}

ImageSetup imagesFrom(const Tower* tower) {
  return tower ? ImageSetup{.featureWidth = tower->featureWidth(), .trainsTower = tower->isTrained()}
               : ImageSetup{};
}

}  // namespace

Model::Model(std::shared_ptr<Device> device, Graph graph, Dtype dtype, bool trainable,
             const Placement& placement)
    : device_(std::move(device)),
      graph_(std::move(graph)),
      dtype_(dtype),
      trainable_(trainable),
      ranks_(*device_, placement),
      parameters_(makeParameters(*device_, ranks_, graph_, dtype, trainable)),
      tower_(graph_.tower ? std::make_unique<Tower>(*device_, *graph_.tower, parameters_, dtype) : nullptr),
      executor_(*device_, graph_, parameters_, dtype, imagesFrom(tower_.get()), &ranks_),
      head_(*device_, ranks_, parameters_[graph_.head], graph_.headShares) {}

void Model::publish(int64_t adapter) {
  if (adapter == kNoAdapter) gatherWeights(false);
  for (Parameter& parameter : parametersOf(adapter)) parameter.publish();
}

void Model::gatherWeights(bool whole) {
  if (!ranks_.placement().shardWeights) return;
  isGathered_ = false;
  if (whole) ranks_.releaseMemory();
  for (Parameter& parameter : parameters_) whole ? parameter.gather(true) : parameter.scatter();
  isGathered_ = whole;
}

double Model::step(const OptimizerStep& settings, int64_t adapter) {
  if (adapter == kNoAdapter) gatherWeights(false);
  return stepAdamW(*device_, ranks_, parametersOf(adapter), settings);
}

std::vector<bool> Model::quantizable() const {
  std::vector<bool> chosen;
  for (int64_t matrices : executor_.linearWeights()) {
    chosen.push_back(matrices > 0 && !graph_.weights[chosen.size()].auxiliary);
  }
  return chosen;
}

void Model::quantize() {
  const std::vector<bool> chosen = quantizable();
  for (size_t i = 0; i < parameters_.size(); i++) {
    if (chosen[i]) parameters_[i].quantize();
  }
}

int64_t Model::attach(const AdapterSpec& spec, bool trainable) {
  require(!trainable_, "An adapter needs a frozen model, and this one was loaded for training.");
  const int64_t id = ++lastAdapterId_;
  auto adapter = std::make_unique<Adapter>(*device_, ranks_, id, spec, dtype_, trainable, parameters_,
                                           executor_.linearWeights());
  const Parameter* head = adapter->valueHead();
  require(head || !spec.layers.empty(), "The adapter has no layers.");
  if (head) {
    require(head->rows() == 1 && head->cols() == parameters_[graph_.head].cols(), "The value head ",
            head->spec().name, " does not fit the hidden state.");
  }
  for (Parameter& parameter : adapter->parameters()) parameter.setAdam8bit(savers_.adam8bit);
  adapters_[id] = std::move(adapter);
  return id;
}

void Model::detach(int64_t adapter) {
  require(adapters_.erase(adapter) == 1, "There is no adapter ", adapter, ".");
}

Adapter* Model::find(int64_t adapter) const {
  if (adapter == kNoAdapter) return nullptr;
  const auto found = adapters_.find(adapter);
  require(found != adapters_.end(), "There is no adapter ", adapter, ".");
  return found->second.get();
}

std::span<Parameter> Model::parametersOf(int64_t adapter) {
  return adapter == kNoAdapter ? parameters_ : find(adapter)->parameters();
}

Parameter& Model::parameter(int64_t index, int64_t adapter) {
  const std::span<Parameter> parameters = parametersOf(adapter);
  require(index >= 0 && index < std::ssize(parameters), "There is no weight ", index, ".");
  return parameters[index];
}

std::vector<float> Model::readMerged(int64_t index, int64_t firstRow, int64_t rowCount, int64_t adapter) {
  require(ranks_.placement().worldSize == 1, "One rank does not have all that a merge takes.");
  std::vector<float> rows = parameter(index).read(WeightPart::value, firstRow, rowCount);
  if (const Adapter* found = find(adapter)) found->addTo(index, firstRow, rows);
  return rows;
}

int64_t Model::numbersPerSlot() const {
  int64_t numbers = 0;
  for (const KvShape& shape : executor_.stateShapes()) numbers += shape.numbersPerSlot();
  return numbers;
}

int64_t Model::floatsPerRow(Keep keep, int64_t adapter) const {
  // `Ranks::sum` holds what it sends and what it receives.
  const int64_t exchanged = ranks_.placement().tpSize > 1 ? 2 * executor_.resultShape().cols : 0;
  return executor_.floatsPerRow(keep, find(adapter)) + exchanged;
}

int64_t Model::computeBytes(Dtype dtype, bool quantized) const {
  const std::vector<bool> chosen = quantizable();
  int64_t bytes = 0;
  for (size_t i = 0; i < chosen.size(); i++)
    bytes += parameters_[i].computeBytes(dtype, quantized && chosen[i]);
  return bytes;
}

int64_t Model::gatheredBytes(Dtype dtype, bool quantized) const {
  const std::vector<bool> chosen = quantizable();
  int64_t bytes = 0;
  for (size_t i = 0; i < chosen.size(); i++)
    bytes += parameters_[i].gatheredBytes(dtype, quantized && chosen[i]);
  return bytes;
}

int64_t Model::borrowedBytes() const {
  const auto borrowedBy = [&](const Parameter& parameter) {
    return parameter.wholeGradientBytes() + parameter.gatheredBytes(dtype_, false);
  };
  // A tied head keeps its gradient while the layers borrow theirs.
  const Parameter& head = parameters_[graph_.head];
  int64_t most = 0;
  for (const Parameter& other : parameters_) most = std::max(most, &other == &head ? 0 : borrowedBy(other));
  return uses(graph_.ops, graph_.head) ? most + borrowedBy(head) : std::max(most, borrowedBy(head));
}

int64_t Model::masterBytes() const {
  int64_t bytes = 0;
  for (const Parameter& parameter : parameters_) bytes += parameter.masterBytes();
  return bytes;
}

int64_t Model::trainingBytes(bool adam8bit) const {
  int64_t bytes = 0;
  for (const Parameter& parameter : parameters_) bytes += parameter.trainingBytes(adam8bit);
  return bytes;
}

void Model::configure(const MemorySavers& savers) {
  savers_ = savers;
  executor_.releaseArena();
  for (Parameter& parameter : parameters_) parameter.setAdam8bit(savers.adam8bit);
  for (auto& [id, adapter] : adapters_) {
    for (Parameter& parameter : adapter->parameters()) parameter.setAdam8bit(savers.adam8bit);
  }
}

void Model::resetCache(CacheUse use, int64_t slots) {
  bool trains = trainable_;
  for (const auto& [id, adapter] : adapters_) trains = trains || adapter->isTrainable();
  const bool withGradients = trains && use == CacheUse::scoring;
  caches_[static_cast<int>(use)].emplace(*device_, executor_.stateShapes(), slots, dtype_, withGradients);
}

void Model::release(CacheUse use) {
  caches_[static_cast<int>(use)].reset();
  executor_.releaseArena();
  head_.releaseLogits();
  ranks_.releaseMemory();
}

std::string Model::tune(const std::string& earlier) {
  const std::vector<int64_t> matrices = executor_.linearWeights();
  std::vector<ProductShape> shapes;
  for (int64_t i = 0; i < std::ssize(parameters_); i++) {
    if (matrices[i] > 1 || (i == graph_.head && graph_.hasValueHead)) continue;
    const Parameter& weight = parameters_[i];
    const Dtype out = i == graph_.head ? Dtype::float32 : device_->activationDtype(dtype_);
    const ProductShape shape{weight.rows(), weight.cols(), dtype_, out};
    if (weight.isMatrix() && std::count(shapes.begin(), shapes.end(), shape) == 0) shapes.push_back(shape);
  }
  return device_->tune(shapes, earlier);
}

KvCache& Model::cache(CacheUse use) {
  std::optional<KvCache>& cache = caches_[static_cast<int>(use)];
  require(cache.has_value(), "The cache has not been given a size.");
  return *cache;
}

Parameter* Model::valueHeadOf(int64_t adapter) {
  const Adapter* found = find(adapter);
  if (found && found->valueHead()) return found->valueHead();
  return graph_.hasValueHead ? &parameters_[graph_.head] : nullptr;
}

Tower& Model::tower() const {
  require(hasTower(), "This model takes no images.");
  return *tower_;
}

std::vector<FeatureRows> Model::featuresOf(const Nodes& nodes, bool backward) const {
  return nodes.imageRuns.empty() ? std::vector<FeatureRows>{} : tower().rowsOf(nodes, backward);
}

Samples Model::sample(const Nodes& nodes, const Queries& queries, std::span<const Draw> draws,
                      int64_t topCount, int64_t adapter) {
  require(!valueHeadOf(adapter), "A model with a value head cannot sample.");
  head_.check(queries, std::ssize(nodes.tokens));
  head_.check(queries, draws, topCount);
  require(isGathered_ || !ranks_.placement().shardWeights, "The weights must be gathered to sample.");
  executor_.prepare(nodes, cache(CacheUse::sampling), Keep::nothing, find(adapter), featuresOf(nodes, false));
  return head_.sample(executor_.forward(), queries, draws, topCount);
}

void Model::runScoring(const Nodes& nodes, bool backward, int64_t adapter,
                       const std::function<void()>& checkHead,
                       const std::function<void(const Matrix&, const Matrix&)>& runHead) {
  const Placement& place = ranks_.placement();
  const bool isTogether = place.replicas() > 1 && (backward || place.shardWeights);
  const bool isEmpty = isTogether && nodes.tokens.empty();
  const auto prepare = [&] {
    checkHead();
    const Adapter* found = find(adapter);
    const Keep saved = savers_.activationCheckpointing ? Keep::checkpoints : Keep::activations;
    const Keep keep = backward ? saved : Keep::nothing;
    require(!backward || (found ? found->isTrainable() : trainable_),
            "This model was not loaded for training.");
    if (isEmpty) return executor_.prepareEmpty(keep, found);
    KvCache& scoring = cache(CacheUse::scoring);
    require(!backward || scoring.hasGradients(), "The cache was made before any weight was trainable.");
    executor_.prepare(nodes, scoring, keep, found, featuresOf(nodes, backward));
  };
  gatherWeights(false);
  isTogether ? ranks_.agree(prepare) : prepare();

  const Matrix hidden = executor_.forward();
  const Matrix dHidden = backward ? executor_.startBackward() : Matrix{};
  Parameter& head = valueHeadOf(adapter) ? *valueHeadOf(adapter) : parameters_[graph_.head];
  head.gather(false);
  if (!isEmpty) runHead(hidden, dHidden);
  head.endUse();
  if (!backward) return;
  // A tied head's gradient is reduced once the embedding has added to it.
  if (head.shard().reducesEachPass && !uses(graph_.ops, graph_.head)) head.reduceGradient();
  executor_.backward();
}

Scores Model::score(const Nodes& nodes, const Queries& queries, const Targets& targets, bool backward,
                    int64_t adapter) {
  const auto check = [&] {
    require(!valueHeadOf(adapter), "A model with a value head gives no logprobs.");
    head_.check(queries, std::ssize(nodes.tokens));
    head_.check(queries, targets);
    require(targets.tokens.empty() || targets.hasGradients() == backward,
            "Targets have gradients in a backward pass, and only there.");
  };
  runScoring(nodes, backward, adapter, check, [&](const Matrix& hidden, const Matrix& dHidden) {
    head_.score(hidden, queries, targets, dHidden);
  });
  return head_.readScores(std::ssize(targets.tokens));
}

std::vector<float> Model::values(const Nodes& nodes, const ValueQueries& queries, bool backward,
                                 int64_t adapter) {
  const auto check = [&] {
    require(valueHeadOf(adapter) != nullptr, "This model has no value head.");
    ValueHead::check(queries, std::ssize(nodes.tokens), backward);
  };
  runScoring(nodes, backward, adapter, check, [&](const Matrix& hidden, const Matrix& dHidden) {
    valueHead_.run(*valueHeadOf(adapter), hidden, queries, dHidden);
  });
  return valueHead_.read(std::ssize(queries.rows));
}

}  // namespace espalier
