#include "addon/module.h"
#include "addon/values.h"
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
  description["busId"] = gpu.busId;
  return description;
}

Napi::Value countGpus(const Napi::CallbackInfo& args) {
  return Napi::Number::New(args.Env(), cuda::countGpus());
}

void chooseGpu(const Napi::CallbackInfo& args) {
  cuda::chooseGpu(static_cast<int>(toInteger(args[0], "index")));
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

void enterThread() {
  cuda::useChosenGpu();
}

void exportHardware(Napi::Env env, Napi::Object exports) {
  exports["describeGpu"] = Napi::Function::New<describeGpu>(env);
  exports["countGpus"] = Napi::Function::New<countGpus>(env);
  exports["chooseGpu"] = Napi::Function::New<chooseGpu>(env);
  exports["freeBytes"] = Napi::Function::New<freeBytes>(env);
  exports["ncclVersion"] = Napi::Function::New<ncclVersion>(env);
}

}  // namespace espalier::addon
