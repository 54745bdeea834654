// The GPU that this process uses: the first that CUDA_VISIBLE_DEVICES leaves, unless another is chosen.
// Nothing here needs CUDA's headers.
#pragma once

#include <memory>
#include <string>

#include "engine/device.h"

namespace espalier::cuda {

struct Gpu {
  std::string name;
  /// 90 for compute capability 9.0.
  int capability;
  int multiprocessors;
  int64_t sharedBytesPerBlock;
  int64_t totalBytes;
  /// 13000 for CUDA 13.0.
  int driverVersion;
  int runtimeVersion;
  /// It tells the cards of one machine apart.
  std::string busId{};
};

/// How many GPUs the process sees. It is 0 if there is no driver.
int countGpus();
/// Call it before any model is made. The environment cannot do this, since MPI may have started CUDA already.
void chooseGpu(int index);
int chosenGpu();
/// CUDA keeps a current GPU for each thread, so each calls this before it uses a device.
void useChosenGpu();

/// Throws the reason if there is no GPU that the device can use.
Gpu findGpu();
/// What is free on the GPU, with what this process's pool holds and is not using.
int64_t freeBytes();
/// 22903 for NCCL 2.29.3. Throws the reason if there is none.
int ncclVersion();
std::shared_ptr<Device> makeDevice();

}  // namespace espalier::cuda
