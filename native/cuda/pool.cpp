#include "cuda/pool.h"

#include <mutex>

#include "cuda/gpu.h"

namespace espalier::cuda {

std::shared_ptr<Pool> Pool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<Pool> current;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Pool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<Pool>();
  return pool;
}

Pool::Pool() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = chosenGpu();
  check(cudaMemPoolCreate(&pool_, &properties), "cudaMemPoolCreate");
  uint64_t keepAll = UINT64_MAX;
  const cudaError_t status = cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keepAll);
  if (status != cudaSuccess) ignore(cudaMemPoolDestroy(pool_));
  check(status, "cudaMemPoolSetAttribute");
}

Pool::~Pool() {
  ignore(cudaMemPoolDestroy(pool_));
}

std::byte* Pool::allocate(int64_t bytes, cudaStream_t stream) {
  void* memory = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream);
  if (status == cudaErrorMemoryAllocation) {
    // What is free may be in pieces, or waiting for queued work.
    ignore(status);
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    check(cudaMemPoolTrimTo(pool_, 0), "cudaMemPoolTrimTo");
    status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream);
  }
  if (status == cudaErrorMemoryAllocation) {
    ignore(status);
    throw OutOfMemory("The GPU is out of memory: " + std::to_string(divideUp(bytes, 1 << 20)) +
                      " MiB more is needed, and " + std::to_string(freeBytes() >> 20) + " MiB is free.");
  }
  check(status, "cudaMallocFromPoolAsync");
  return static_cast<std::byte*>(memory);
}

int64_t Pool::spareBytes() const {
  uint64_t reserved = 0;
  uint64_t used = 0;
  check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved),
        "cudaMemPoolGetAttribute");
  check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrUsedMemCurrent, &used), "cudaMemPoolGetAttribute");
  return static_cast<int64_t>(reserved - used);
}

int64_t freeBytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<int64_t>(free) + Pool::shared()->spareBytes();
}

}  // namespace espalier::cuda
