// Pools, pinned memory and copies.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "arena.h"
#include "poison.h"
#include "stream.h"

struct CUmemPoolHandle_st {
  uint64_t usedBytes = 0;
  uint64_t reservedBytes = 0;
};

namespace emulator {

namespace {

using Pools = Handles<CUmemPoolHandle_st>;

/// A pool hands out again what a stream has yet to free. The arena cannot, so past this the stream is run.
constexpr size_t kMostBytesAwaitingFree = 128 << 20;

struct Ledger {
  struct Loan {
    std::shared_ptr<CUmemPoolHandle_st> pool;
    size_t bytes;
  };

  /// What the host has allocated and has not asked to free.
  std::map<const void*, Loan> loans;
  std::map<const void*, size_t> pinned;
  uint64_t reservedBytes = 0;
  size_t bytesAwaitingFree = 0;
};

void reserve(CUmemPoolHandle_st& pool, uint64_t bytes) {
  lasting<Ledger>().reservedBytes += bytes - pool.reservedBytes;
  pool.reservedBytes = bytes;
}

uint64_t unreservedBytes() {
  return std::max<int64_t>(0, settings().memoryBytes - lasting<Ledger>().reservedBytes);
}

void requireDevice(const void* memory, size_t bytes) {
  require(isDeviceMemory(memory, bytes), "A range of device memory is not inside one live allocation.");
}

/// Also checks that the range is the host's, and does not run off the end of pinned memory.
bool isPinned(const void* memory, size_t bytes) {
  require(memory && !isDeviceAddress(memory), "A copy's kind says host memory, and its pointer does not.");
  const auto& pinned = lasting<Ledger>().pinned;
  auto found = pinned.upper_bound(memory);
  if (found == pinned.begin()) return false;
  const size_t offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>((--found)->first);
  if (offset >= found->second) return false;
  require(bytes <= found->second - offset, "A copy runs off the end of pinned memory.");
  return true;
}

/// Ranges are checked when work is queued, and again when it runs, since they may be freed in between.
void enqueueChecked(cudaStream_t stream, const Work& check, const Work& work) {
  check();
  enqueue(stream, [=] {
    check();
    work();
  });
}

}  // namespace

}  // namespace emulator

using namespace emulator;

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&] {
    *free = unreservedBytes();
    *total = settings().memoryBytes;
  });
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return call([&] {
    forbidCaptureOnThread("cudaHostAlloc");
    require(posix_memalign(memory, 256, bytes) == 0, "", cudaErrorMemoryAllocation);
    lasting<Ledger>().pinned[*memory] = bytes;
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return call([&] {
    forbidCaptureOnThread("cudaFreeHost");
    require(!memory || lasting<Ledger>().pinned.erase(memory),
            "cudaFreeHost was given memory that is not pinned.");
    std::free(memory);
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return call([&] {
    require(properties->allocType == cudaMemAllocationTypePinned &&
                properties->location.type == cudaMemLocationTypeDevice &&
                properties->location.id == currentDevice(),
            "A pool must be of pinned memory on device 0.");
    *pool = Pools::create();
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return call([&] {
    CUmemPoolHandle_st& state = *Pools::get(pool);
    reserve(state, state.usedBytes);
    Pools::destroy(pool);
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return call([&] {
    Pools::get(pool);
    require(attribute == cudaMemPoolAttrReleaseThreshold && *static_cast<uint64_t*>(value) == UINT64_MAX,
            "Only pools that keep all that is freed are emulated.", cudaErrorNotSupported);
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return call([&] {
    const CUmemPoolHandle_st& state = *Pools::get(pool);
    *static_cast<uint64_t*>(value) = attribute == cudaMemPoolAttrUsedMemCurrent       ? state.usedBytes
                                     : attribute == cudaMemPoolAttrReservedMemCurrent ? state.reservedBytes
                                                                                      : UINT64_MAX;
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keptBytes) {
  return call([&] {
    CUmemPoolHandle_st& state = *Pools::get(pool);
    reserve(state, std::clamp<uint64_t>(keptBytes, state.usedBytes, state.reservedBytes));
  });
}

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return call([&] {
    // A GPU would record an allocation that belongs to the graph, which is never what the device means.
    forbidCapture(stream, "cudaMallocFromPoolAsync");
    const auto& state = Pools::get(pool);
    *memory = nullptr;
    if (bytes == 0) return;
    require(bytes <= state->reservedBytes - state->usedBytes + unreservedBytes(), "",
            cudaErrorMemoryAllocation);
    if (lasting<Ledger>().bytesAwaitingFree > kMostBytesAwaitingFree) drain(stream);
    *memory = takeDeviceMemory(bytes);
    state->usedBytes += bytes;
    reserve(*state, std::max(state->reservedBytes, state->usedBytes));
    lasting<Ledger>().loans[*memory] = {state, bytes};
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return call([&] {
    forbidCapture(stream, "cudaFreeAsync");
    if (!memory) return;
    const auto loan = lasting<Ledger>().loans.extract(memory);
    require(!loan.empty(), "cudaFreeAsync was given memory that is not allocated.");
    const auto& [pool, bytes] = loan.mapped();
    pool->usedBytes -= bytes;
    if (!Pools::all().contains(pool.get())) reserve(*pool, pool->usedBytes);
    lasting<Ledger>().bytesAwaitingFree += bytes;
    enqueue(stream, [memory, freed = bytes] {
      lasting<Ledger>().bytesAwaitingFree -= freed;
      returnDeviceMemory(memory);
    });
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (bytes == 0) return;
    enqueueChecked(
        stream, [=] { requireDevice(memory, bytes); }, [=] { std::memset(memory, value, bytes); });
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] {
    if (bytes == 0) return;
    const auto check = [=] {
      const auto checkEnd = [&](const void* end, bool onHost) {
        if (!onHost) return requireDevice(end, bytes);
        require(isPinned(end, bytes), "Only copies from and to live pinned memory are emulated.",
                cudaErrorNotSupported);
      };
      checkEnd(source, kind == cudaMemcpyHostToDevice);
      checkEnd(target, kind == cudaMemcpyDeviceToHost);
    };
    enqueueChecked(stream, check, [=] { std::memcpy(target, source, bytes); });
  });
}
