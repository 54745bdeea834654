#include "cuda/gpu.h"

#include <atomic>

#include "cuda/status.h"

namespace espalier::cuda {

namespace {

constexpr int kOldestCapability = 80;
std::atomic<int> chosenIndex = 0;

std::string versionText(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

/// Every kernel is compiled for the same cards, so this one stands for all.
__global__ void anyKernel() {}

}  // namespace

int countGpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  ignore(status);
  return status == cudaSuccess ? count : 0;
}

void chooseGpu(int index) {
  chosenIndex = index;
  useChosenGpu();
}

int chosenGpu() {
  return chosenIndex;
}

void useChosenGpu() {
  if (chosenIndex != 0) check(cudaSetDevice(chosenIndex), "cudaSetDevice");
}

Gpu findGpu() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver == 0) throw std::runtime_error("No NVIDIA driver is installed.");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorNoDevice) ignore(status);
  if (status == cudaErrorInsufficientDriver) {
    throw std::runtime_error("The NVIDIA driver supports CUDA " + versionText(driver) +
                             ", and Espalier was built with CUDA " + versionText(CUDART_VERSION) +
                             ". Update the driver, or build with an older nvcc.");
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    throw std::runtime_error("The NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  }
  check(status, "cudaGetDeviceCount");

  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, chosenIndex), "cudaGetDeviceProperties");
  const int capability = 10 * card.major + card.minor;
  if (capability < kOldestCapability) {
    throw std::runtime_error(std::string("The ") + card.name + " is too old: it has compute capability " +
                             std::to_string(card.major) + "." + std::to_string(card.minor) +
                             ", and Espalier needs 8.0 or later.");
  }
  if (!card.memoryPoolsSupported) {
    throw std::runtime_error(std::string("The ") + card.name +
                             " has no stream-ordered memory pools, as is the case for some virtual GPUs.");
  }
  const cudaError_t loaded = cudaFuncSetAttribute(anyKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 0);
  if (loaded == cudaErrorNoKernelImageForDevice || loaded == cudaErrorInvalidDeviceFunction ||
      loaded == cudaErrorUnsupportedPtxVersion) {
    ignore(loaded);
    throw std::runtime_error(std::string("Espalier was built for other cards than the ") + card.name +
                             ". Build it again with CUDAARCHS=" + std::to_string(capability) + ".");
  }
  check(loaded, "Loading the kernels");
  char busId[32];
  check(cudaDeviceGetPCIBusId(busId, sizeof(busId), chosenIndex), "cudaDeviceGetPCIBusId");
  return {
      .name = card.name,
      .capability = capability,
      .multiprocessors = card.multiProcessorCount,
      .sharedBytesPerBlock = static_cast<int64_t>(card.sharedMemPerBlockOptin),
      .totalBytes = static_cast<int64_t>(card.totalGlobalMem),
      .driverVersion = driver,
      .runtimeVersion = CUDART_VERSION,
      .busId = busId,
  };
}

}  // namespace espalier::cuda
