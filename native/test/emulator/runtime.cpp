#include "runtime.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

namespace emulator {

namespace {

thread_local cudaError_t lastError = cudaSuccess;
cudaError_t contextError = cudaSuccess;

struct Complaint {
  std::string text;
};

[[noreturn]] void refuseSetting(const char* name, const char* choices) {
  std::fprintf(stderr, "%s must be %s.\n", name, choices);
  std::exit(2);
}

bool isNumber(const std::string& text) {
  return !text.empty() && text.size() < 10 && text.find_first_not_of("0123456789") == std::string::npos;
}

Settings readEnvironment() {
  Settings read;
  if (const char* order = std::getenv("ESPALIER_EMULATOR_ORDER")) read.order = order;
  if (read.order != "forward" && read.order != "reverse" && !isNumber(read.order)) {
    refuseSetting("ESPALIER_EMULATOR_ORDER", "forward, reverse or a seed of up to nine digits");
  }
  if (const char* gpu = std::getenv("ESPALIER_EMULATOR_GPU")) read.gpu = gpu;
  bool known = false;
  for (const char* gpu : {"usable", "no-driver", "old-driver", "no-device", "too-old"})
    known |= read.gpu == gpu;
  if (!known) refuseSetting("ESPALIER_EMULATOR_GPU", "usable, no-driver, old-driver, no-device or too-old");
  if (const char* mebibytes = std::getenv("ESPALIER_EMULATOR_MEMORY_MIB")) {
    if (!isNumber(mebibytes)) refuseSetting("ESPALIER_EMULATOR_MEMORY_MIB", "a whole number");
    read.memoryBytes = std::stoll(mebibytes) << 20;
  }
  return read;
}

cudaError_t standingError() {
  if (settings().gpu == "no-driver" || settings().gpu == "old-driver") return cudaErrorInsufficientDriver;
  return settings().gpu == "no-device" ? cudaErrorNoDevice : contextError;
}

}  // namespace

Settings& settings() {
  static Settings* const current = new Settings(readEnvironment());
  return *current;
}

std::recursive_mutex& bigLock() {
  return lasting<std::recursive_mutex>();
}

Counts& tally() {
  return lasting<Counts>();
}

Counts counts() {
  const std::lock_guard lock(bigLock());
  return tally();
}

void complain(const std::string& reason) {
  lasting<Complaint>().text = reason;
  std::fprintf(stderr, "CUDA emulator: %s\n", reason.c_str());
}

std::string lastComplaint() {
  const std::lock_guard lock(bigLock());
  return lasting<Complaint>().text;
}

void breakContext(cudaError_t status) {
  contextError = status;
}

void recover() {
  const std::lock_guard lock(bigLock());
  contextError = lastError = cudaSuccess;
}

cudaError_t call(const std::function<void()>& body) {
  const std::lock_guard lock(bigLock());
  if (const cudaError_t status = standingError()) return lastError = status;
  try {
    body();
    return cudaSuccess;
  } catch (const Failure& failure) {
    if (!failure.reason.empty()) complain(failure.reason);
    return lastError = failure.status;
  }
}

}  // namespace emulator

cudaError_t cudaGetLastError() {
  const std::lock_guard lock(emulator::bigLock());
  const cudaError_t status = emulator::contextError ? emulator::contextError : emulator::lastError;
  emulator::lastError = cudaSuccess;
  return status;
}

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
      return "the driver is missing or too old";
    case cudaErrorInvalidDeviceFunction:
      return "invalid device function";
    case cudaErrorUnsupportedPtxVersion:
      return "the driver cannot compile this PTX";
    case cudaErrorNoDevice:
      return "no device";
    case cudaErrorInvalidDevice:
      return "invalid device";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel was built for the device";
    case cudaErrorInvalidResourceHandle:
      return "invalid handle";
    case cudaErrorIllegalState:
      return "not allowed in this state";
    case cudaErrorNotReady:
      return "not ready";
    case cudaErrorIllegalAddress:
      return "illegal memory access";
    case cudaErrorMisalignedAddress:
      return "misaligned address";
    case cudaErrorLaunchFailure:
      return "launch failure";
    case cudaErrorNotSupported:
      return "not supported";
    case cudaErrorStreamCaptureUnsupported:
      return "not allowed while capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "an earlier error spoiled the capture";
    case cudaErrorStreamCaptureWrongThread:
      return "another thread began the capture";
  }
  return "unknown error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  const std::string& gpu = emulator::settings().gpu;
  *version = gpu == "no-driver" ? 0 : gpu == "old-driver" ? 11080 : CUDART_VERSION;
  return cudaSuccess;
}

int& emulator::currentDevice() {
  thread_local int device = 0;
  return device;
}

static std::vector<std::string> visibleDevices() {
  const char* given = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(given && *given ? given : "0");
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

static void requireVisible(int device) {
  emulator::require(device >= 0 && device < std::ssize(visibleDevices()), "There is no such device.",
                    cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return emulator::call([&] { *count = static_cast<int>(visibleDevices().size()); });
}

cudaError_t cudaSetDevice(int device) {
  return emulator::call([&] {
    requireVisible(device);
    emulator::currentDevice() = device;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return emulator::call([&] {
    requireVisible(device);
    std::snprintf(id, length, "0000:%s:00.0", visibleDevices()[device].c_str());
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return emulator::call([&] {
    requireVisible(device);
    const bool old = emulator::settings().gpu == "too-old";
    const size_t bytes = emulator::settings().memoryBytes;
    // Few multiprocessors, so that grids that are sized to fill the card stay small.
    *properties = {"Emulated GPU", bytes, old ? 7 : 8, old ? 5 : 6, 4, emulator::kMostSharedBytes, 1};
  });
}
