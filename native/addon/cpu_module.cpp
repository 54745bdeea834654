#include "addon/module.h"
#include "cpu/cores.h"
#include "cpu/cpu_device.h"

namespace espalier::addon {

namespace {

Napi::Value describeCpu(const Napi::CallbackInfo& args) {
  auto supported = Napi::Array::New(args.Env());
  for (const std::string& path : cpu::supportedPaths()) supported[supported.Length()] = path;
  auto description = Napi::Object::New(args.Env());
  description["path"] = cpu::chosenPath();
  description["supportedPaths"] = supported;
  description["cores"] = cpu::availableCores();
  return description;
}

}  // namespace

std::shared_ptr<Device> makeDevice(int threads) {
  return cpu::makeDevice(cpu::chosenPath(), threads);
}

void enterThread() {}

void exportHardware(Napi::Env env, Napi::Object exports) {
  exports["describeCpu"] = Napi::Function::New<describeCpu>(env);
}

}  // namespace espalier::addon
