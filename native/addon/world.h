// How the MPI module hands its group of all ranks to a device's module.
#pragma once

#include <napi.h>

#include "engine/check.h"
#include "engine/collectives.h"

namespace espalier::addon {

using World = std::shared_ptr<HostCollectives>;

constexpr napi_type_tag kWorldTag{0x657370616c696572, 0x776f726c64000001};

/// An object that only `toWorld` can read.
inline Napi::Value wrapWorld(Napi::Env env, World world) {
  auto object = Napi::Object::New(env);
  const auto destroy = [](napi_env, void* data, void*) { delete static_cast<World*>(data); };
  napi_wrap(env, object, new World(std::move(world)), destroy, nullptr, nullptr);
  object.TypeTag(&kWorldTag);
  return object;
}

inline World toWorld(const Napi::Value& value) {
  require(value.IsObject() && value.As<Napi::Object>().CheckTypeTag(&kWorldTag), "This is not MPI's world.");
  void* data = nullptr;
  napi_unwrap(value.Env(), value, &data);
  return *static_cast<World*>(data);
}

}  // namespace espalier::addon
