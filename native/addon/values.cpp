#include "addon/values.h"

#include <cmath>

namespace espalier::addon {

namespace {

double toNumber(const Napi::Value& value, const char* name) {
  require(value.IsNumber(), name, " must be a number.");
  return value.As<Napi::Number>().DoubleValue();
}

/// Reads an object's properties, naming the one that is wrong.
class Fields {
 public:
  Fields(const Napi::Value& value, const char* name) {
    require(value.IsObject(), name, " must be an object.");
    object_ = value.As<Napi::Object>();
  }

  Napi::Value operator[](const char* name) const { return object_.Get(name); }
  Napi::Value names() const { return object_.GetPropertyNames(); }
  double number(const char* name) const { return toNumber(object_.Get(name), name); }
  int64_t integer(const char* name) const { return toInteger(object_.Get(name), name); }

  template <class T>
  std::vector<T> array(const char* name) const {
    return toVector<T>(object_.Get(name), name);
  }

  template <class T>
  std::vector<T> array(const char* name, size_t length) const {
    std::vector<T> values = array<T>(name);
    require(values.size() == length, name, " must have ", length, " entries.");
    return values;
  }

 private:
  Napi::Object object_;
};

template <class Convert>
auto toList(const Napi::Value& value, const char* name, const Convert& convert) {
  require(value.IsArray(), name, " must be an array.");
  const auto array = value.As<Napi::Array>();
  std::vector<decltype(convert(value, name))> items;
  for (uint32_t i = 0; i < array.Length(); i++) items.push_back(convert(array.Get(i), name));
  return items;
}

/// `names` are the enum's members, in order.
template <class Enum>
Enum toEnum(const Napi::Value& value, const char* name, std::initializer_list<const char*> names) {
  const std::string text = toString(value, name);
  const auto found = std::find(names.begin(), names.end(), text);
  require(found != names.end(), "There is no ", name, " \"", text, "\".");
  return static_cast<Enum>(found - names.begin());
}

WeightSpec toWeightSpec(const Napi::Value& value, const char* name) {
  const Fields weight(value, name);
  const auto flag = [&](const char* key) {
    return !weight[key].IsUndefined() && toBoolean(weight[key], key);
  };
  return {toString(weight["name"], "name"),
          toList(weight["shape"], "shape", toInteger),
          flag("frozen"),
          flag("auxiliary"),
          flag("float32"),
          weight["copies"].IsUndefined() ? 1 : weight.integer("copies"),
          flag("repeated")};
}

OpSpec toOpSpec(const Napi::Value& value, const char* name) {
  const Fields op(value, name);
  OpSpec spec{toString(op["kind"], "kind"),
              toList(op["inputs"], "inputs", toInteger),
              toList(op["weights"], "weights", toInteger),
              {}};
  const Fields attributes(op["attributes"], "attributes");
  for (const std::string& key : toList(attributes.names(), "attributes", toString)) {
    spec.attributes[key] = toList(attributes[key.c_str()], key.c_str(), toNumber);
  }
  return spec;
}

LoraSpec toLoraSpec(const Napi::Value& value, const char* name) {
  const Fields layer(value, name);
  return {layer.integer("weight"), layer.integer("down"), layer.integer("up"), layer.number("scale")};
}

std::optional<TowerSpec> toTowerSpec(const Napi::Value& value) {
  if (value.IsUndefined()) return {};
  const Fields tower(value, "vision");
  std::vector<OpSpec> ops = toList(tower["ops"], "ops", toOpSpec);
  const double width =
      tower.number("channels") * tower.number("temporalPatchSize") * std::pow(tower.number("patchSize"), 2);
  return TowerSpec{std::move(ops), toInteger(Napi::Number::New(value.Env(), width), "A patch's size"),
                   tower.integer("mergeSize")};
}

/// Each run is four numbers, in the order of `ImageRun`'s members.
std::vector<ImageRun> toImageRuns(const std::vector<int32_t>& numbers) {
  require(numbers.size() % 4 == 0, "imageRuns must have four numbers for each run.");
  std::vector<ImageRun> runs;
  for (size_t i = 0; i < numbers.size(); i += 4) {
    runs.push_back({numbers[i], numbers[i + 1], numbers[i + 2], numbers[i + 3]});
  }
  return runs;
}

}  // namespace

int64_t toInteger(const Napi::Value& value, const char* name) {
  const double number = toNumber(value, name);
  require(std::abs(number) <= INT32_MAX && number == std::floor(number), name, " must be a 32-bit integer.");
  return static_cast<int64_t>(number);
}

std::string toString(const Napi::Value& value, const char* name) {
  require(value.IsString(), name, " must be a string.");
  return value.As<Napi::String>();
}

bool toBoolean(const Napi::Value& value, const char* name) {
  require(value.IsBoolean(), name, " must be a boolean.");
  return value.As<Napi::Boolean>();
}

Dtype toDtype(const Napi::Value& value) {
  return toEnum<Dtype>(value, "dtype", {"float32", "bfloat16"});
}

WeightPart toWeightPart(const Napi::Value& value) {
  return toEnum<WeightPart>(value, "weight part", {"value", "gradient", "firstMoment", "secondMoment"});
}

CacheUse toCacheUse(const Napi::Value& value) {
  return toEnum<CacheUse>(value, "cache", {"sampling", "scoring"});
}

Graph toGraph(const Napi::Value& value) {
  const Fields graph(value, "graph");
  const bool hasValueHead =
      !graph["hasValueHead"].IsUndefined() && toBoolean(graph["hasValueHead"], "hasValueHead");
  return {toList(graph["weights"], "weights", toWeightSpec),
          toList(graph["ops"], "ops", toOpSpec),
          graph.integer("hidden"),
          graph.integer("head"),
          graph.integer("contextLength"),
          hasValueHead,
          toTowerSpec(graph["vision"]),
          graph["headShares"].IsUndefined() ? std::vector<int64_t>{}
                                            : toList(graph["headShares"], "headShares", toInteger)};
}

Placement toPlacement(const Napi::Value& value) {
  if (value.IsUndefined()) return {};
  const Fields place(value, "placement");
  return {place.integer("rank"), place.integer("worldSize"), place.integer("tpSize"),
          toBoolean(place["shardWeights"], "shardWeights")};
}

AdapterSpec toAdapterSpec(const Napi::Value& value) {
  const Fields adapter(value, "adapter");
  AdapterSpec spec{toList(adapter["weights"], "weights", toWeightSpec),
                   toList(adapter["layers"], "layers", toLoraSpec),
                   {}};
  if (!adapter["valueHead"].IsUndefined()) spec.valueHead = adapter.integer("valueHead");
  return spec;
}

int64_t toAdapterId(const Napi::Value& value) {
  return value.IsUndefined() ? kNoAdapter : toInteger(value, "adapter");
}

Nodes toNodes(const Napi::Value& value) {
  const Fields nodes(value, "nodes");
  const auto optional = [&](const char* name) {
    return nodes[name].IsUndefined() ? std::vector<int32_t>{} : nodes.array<int32_t>(name);
  };
  return {nodes.array<int32_t>("tokens"), nodes.array<int32_t>("positions"),
          nodes.array<int32_t>("slots"),  nodes.array<int32_t>("parentSlots"),
          optional("coordinates"),        toImageRuns(optional("imageRuns"))};
}

Patches toPatches(const Napi::Value& value) {
  const Fields patches(value, "patches");
  return {patches.integer("rows"), patches.integer("columns"), patches.array<float>("pixels")};
}

Queries toQueries(const Napi::Value& value) {
  const Fields fields(value, "queries");
  Queries queries{fields.array<int32_t>("rows"), {}, fields.array<uint32_t>("supportWords")};
  const size_t count = queries.rows.size();
  const auto inverseTemperatures = fields.array<float>("inverseTemperatures", count);
  const auto sizes = fields.array<int32_t>("supportSizes", count);
  const auto offsets = fields.array<uint32_t>("supportOffsets", count);
  for (size_t i = 0; i < count; i++) {
    queries.distributions.push_back({inverseTemperatures[i], sizes[i], offsets[i]});
  }
  return queries;
}

std::vector<Draw> toDraws(const Napi::Value& value) {
  const Fields fields(value, "draws");
  const auto uniforms = fields.array<double>("uniforms");
  const auto topP = fields.array<float>("topP", uniforms.size());
  const auto topK = fields.array<int32_t>("topK", uniforms.size());
  const auto greedy = fields.array<int32_t>("greedy", uniforms.size());
  std::vector<Draw> draws;
  for (size_t i = 0; i < uniforms.size(); i++)
    draws.push_back({uniforms[i], topP[i], topK[i], greedy[i] != 0});
  return draws;
}

Targets toTargets(const Napi::Value& value) {
  const Fields targets(value, "targets");
  return {targets.array<int32_t>("first"), targets.array<int32_t>("tokens"),
          targets.array<float>("dLogprobs"), targets.array<float>("dEntropy")};
}

ValueQueries toValueQueries(const Napi::Value& value) {
  const Fields queries(value, "queries");
  return {queries.array<int32_t>("rows"), queries.array<float>("dValues")};
}

MemorySavers toMemorySavers(const Napi::Value& value) {
  const Fields savers(value, "savers");
  return {toBoolean(savers["activationCheckpointing"], "activationCheckpointing"),
          toBoolean(savers["adam8bit"], "adam8bit")};
}

OptimizerStep toOptimizerStep(const Napi::Value& value) {
  const Fields s(value, "settings");
  return {s.integer("step"),   s.number("learningRate"), s.number("beta1"),       s.number("beta2"),
          s.number("epsilon"), s.number("weightDecay"),  s.number("gradClipNorm")};
}

Napi::Value toJs(Napi::Env env, std::monostate) {
  return env.Undefined();
}

Napi::Value toJs(Napi::Env env, double number) {
  return Napi::Number::New(env, number);
}

Napi::Value toJs(Napi::Env env, const std::string& text) {
  return Napi::String::New(env, text);
}

Napi::Value toJs(Napi::Env env, const Scores& scores) {
  auto object = Napi::Object::New(env);
  object["logprobs"] = toJs(env, scores.logprobs);
  object["entropy"] = toJs(env, scores.entropy);
  return object;
}

Napi::Value toJs(Napi::Env env, const Samples& samples) {
  auto object = toJs(env, samples.scores).As<Napi::Object>();
  object["tokens"] = toJs(env, samples.tokens);
  object["kept"] = toJs(env, samples.kept);
  object["topIds"] = toJs(env, samples.topIds);
  object["topLogprobs"] = toJs(env, samples.topLogprobs);
  return object;
}

Napi::Value toJs(Napi::Env env, const Profile& profile) {
  const auto entry = [&](const std::string& name, const Timing& timing) {
    auto object = Napi::Object::New(env);
    object["name"] = name;
    object["seconds"] = timing.seconds;
    object["calls"] = static_cast<double>(timing.calls);
    return object;
  };
  auto phases = Napi::Array::New(env);
  for (const auto& [name, phase] : profile) {
    auto ops = Napi::Array::New(env);
    for (const auto& [op, timing] : phase.ops) ops[ops.Length()] = entry(op, timing);
    auto object = entry(name, phase.total);
    object["tokens"] = static_cast<double>(phase.tokens);
    object["peakBytes"] = static_cast<double>(phase.peakBytes);
    object["ops"] = ops;
    phases[phases.Length()] = object;
  }
  return phases;
}

Napi::Value sizesOf(Napi::Env env, const Model& model) {
  auto sizes = Napi::Object::New(env);
  sizes["numbersPerSlot"] = static_cast<double>(model.numbersPerSlot());
  sizes["forwardFloatsPerNode"] = static_cast<double>(model.floatsPerRow(Keep::nothing));
  sizes["backwardFloatsPerNode"] = static_cast<double>(model.floatsPerRow(Keep::activations));
  sizes["checkpointedFloatsPerNode"] = static_cast<double>(model.floatsPerRow(Keep::checkpoints));
  sizes["logitsPerChunk"] = static_cast<double>(model.logitsPerChunk());
  const auto byDtype = [&](int64_t (Model::*measure)(Dtype, bool) const, bool quantized) {
    auto bytes = Napi::Object::New(env);
    bytes["float32"] = static_cast<double>((model.*measure)(Dtype::float32, quantized));
    bytes["bfloat16"] = static_cast<double>((model.*measure)(Dtype::bfloat16, quantized));
    return bytes;
  };
  sizes["computeBytes"] = byDtype(&Model::computeBytes, false);
  sizes["quantizedBytes"] = byDtype(&Model::computeBytes, true);
  sizes["gatheredBytes"] = byDtype(&Model::gatheredBytes, false);
  sizes["gatheredQuantizedBytes"] = byDtype(&Model::gatheredBytes, true);
  sizes["borrowedBytes"] = static_cast<double>(model.borrowedBytes());
  sizes["masterBytes"] = static_cast<double>(model.masterBytes());
  sizes["trainingBytes"] = static_cast<double>(model.trainingBytes(false));
  sizes["trainingBytesWithAdam8bit"] = static_cast<double>(model.trainingBytes(true));
  if (model.hasTower()) {
    auto image = Napi::Object::New(env);
    image["features"] = static_cast<double>(model.tower().featureBytes());
    image["gradient"] = static_cast<double>(model.tower().featureWidth() * sizeof(float));
    image["encoding"] = static_cast<double>(model.tower().workingBytes(false));
    image["training"] = static_cast<double>(model.tower().workingBytes(true));
    sizes["bytesPerImageToken"] = image;
  }
  return sizes;
}

}  // namespace espalier::addon
