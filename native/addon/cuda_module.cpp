#include "addon/module.h"
#include "cuda/gpu.h"

namespace espalier::addon {

namespace {

Napi::Value describeGpu(const Napi::CallbackInfo& args) {
  const cuda::Gpu gpu = cuda::findGpu();
  auto description = Napi::Object::New(args.Env());
  description["name"] = gpu.name;
  description["capability"] = gpu.capability;
  description["multiprocessors"] = gpu.multiprocessors;
  description["totalBytes"] = static_cast<double>(gpu.totalBytes);
  description["driverVersion"] = gpu.driverVersion;
  description["runtimeVersion"] = gpu.runtimeVersion;
  return description;
}

Napi::Value freeBytes(const Napi::CallbackInfo& args) {
  return Napi::Number::New(args.Env(), static_cast<double>(cuda::freeBytes()));
}

Napi::Value ncclVersion(const Napi::CallbackInfo& args) {
  return Napi::Number::New(args.Env(), cuda::ncclVersion());
}

}  // namespace

std::shared_ptr<Device> makeDevice(int) {
  return cuda::makeDevice();
}

void exportHardware(Napi::Env env, Napi::Object exports) {
  exports["describeGpu"] = Napi::Function::New<describeGpu>(env);
  exports["freeBytes"] = Napi::Function::New<freeBytes>(env);
  exports["ncclVersion"] = Napi::Function::New<ncclVersion>(env);
}

}  // namespace espalier::addon
