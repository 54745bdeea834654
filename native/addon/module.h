// What differs between the modules. Each is addon.cpp, with one file that defines these for its device.
#pragma once

#include <napi.h>

#include "engine/device.h"

namespace espalier::addon {

/// A device for one model. One that has no threads of its own ignores `threads`.
std::shared_ptr<Device> makeDevice(int threads);
/// Readies the calling thread for a call on a device.
void enterThread();
/// Adds the functions that describe the hardware.
void exportHardware(Napi::Env env, Napi::Object exports);

}  // namespace espalier::addon
