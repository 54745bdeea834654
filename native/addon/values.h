// Conversions between JavaScript values and the engine's types. Each throws on a value of the wrong type.
#pragma once

#include <napi.h>

#include <cstring>

#include "engine/check.h"
#include "engine/model.h"
#include "engine/profile.h"

namespace espalier::addon {

int64_t toInteger(const Napi::Value& value, const char* name);
std::string toString(const Napi::Value& value, const char* name);
bool toBoolean(const Napi::Value& value, const char* name);
Dtype toDtype(const Napi::Value& value);
WeightPart toWeightPart(const Napi::Value& value);
CacheUse toCacheUse(const Napi::Value& value);
Graph toGraph(const Napi::Value& value);
/// Leaving it out means a model on one device.
Placement toPlacement(const Napi::Value& value);
AdapterSpec toAdapterSpec(const Napi::Value& value);
/// Leaving it out means the model's own weights.
int64_t toAdapterId(const Napi::Value& value);
Nodes toNodes(const Napi::Value& value);
Patches toPatches(const Napi::Value& value);
Queries toQueries(const Napi::Value& value);
std::vector<Draw> toDraws(const Napi::Value& value);
Targets toTargets(const Napi::Value& value);
ValueQueries toValueQueries(const Napi::Value& value);
MemorySavers toMemorySavers(const Napi::Value& value);
OptimizerStep toOptimizerStep(const Napi::Value& value);

template <class T>
constexpr napi_typedarray_type kArrayType = std::is_same_v<T, float>     ? napi_float32_array
                                            : std::is_same_v<T, double>  ? napi_float64_array
                                            : std::is_same_v<T, int32_t> ? napi_int32_array
                                                                         : napi_uint32_array;

/// A copy, so that JavaScript cannot change it between its being checked and its being used.
template <class T>
std::vector<T> toVector(const Napi::Value& value, const char* name) {
  require(value.IsTypedArray() && value.As<Napi::TypedArray>().TypedArrayType() == kArrayType<T>, name,
          " is not the right kind of typed array.");
  const auto array = value.As<Napi::TypedArrayOf<T>>();
  return {array.Data(), array.Data() + array.ElementLength()};
}

template <class T>
Napi::Value toJs(Napi::Env env, const std::vector<T>& values) {
  auto array = Napi::TypedArrayOf<T>::New(env, values.size(), kArrayType<T>);
  if (!values.empty()) std::memcpy(array.Data(), values.data(), values.size() * sizeof(T));
  return array;
}

Napi::Value toJs(Napi::Env env, std::monostate);
Napi::Value toJs(Napi::Env env, double number);
Napi::Value toJs(Napi::Env env, const std::string& text);
Napi::Value toJs(Napi::Env env, const Scores& scores);
Napi::Value toJs(Napi::Env env, const Samples& samples);
Napi::Value toJs(Napi::Env env, const Profile& profile);
/// What a model needs of memory.
Napi::Value sizesOf(Napi::Env env, const Model& model);

}  // namespace espalier::addon
