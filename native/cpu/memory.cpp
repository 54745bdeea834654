#include "cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

#if defined(__SANITIZE_ADDRESS__)
#define ESPALIER_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ESPALIER_ASAN
#endif
#endif

namespace espalier::cpu {

namespace {

/// From this size on, memory is mapped directly: it is zero without being touched, and goes back to the
/// system when it is released. AddressSanitizer sees only the heap.
#if defined(ESPALIER_ASAN)
constexpr int64_t kMappedBytes = int64_t{1} << 32;
#else
constexpr int64_t kMappedBytes = 64 << 10;
#endif

void* map(int64_t bytes, Usage usage) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (usage == Usage::sparse ? MAP_NORESERVE : 0);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
#if defined(MADV_HUGEPAGE)
  madvise(memory, bytes, usage != Usage::sparse ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
  return memory;
}

void* takeFromHeap(int64_t bytes) {
  void* memory = std::aligned_alloc(64, roundUp(bytes, 64));
  return memory ? std::memset(memory, 0, bytes) : nullptr;
}

}  // namespace

std::byte* allocateZeroed(int64_t bytes, Usage usage) {
  void* memory = bytes >= kMappedBytes ? map(bytes, usage) : takeFromHeap(bytes);
  if (!memory) {
    throw OutOfMemory("Out of memory: " + std::to_string(divideUp(bytes, 1 << 20)) +
                      " MiB more could not be allocated.");
  }
  return static_cast<std::byte*>(memory);
}

void releaseZeroed(std::byte* memory, int64_t bytes) noexcept {
  if (bytes >= kMappedBytes) {
    munmap(memory, bytes);
  } else {
    std::free(memory);
  }
}

void prepareToWrite([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) noexcept {
#if defined(MADV_POPULATE_WRITE)
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skipped = -reinterpret_cast<uintptr_t>(memory) % page;
  if (bytes - skipped < kMappedBytes) return;
  madvise(static_cast<std::byte*>(memory) + skipped, bytes - skipped, MADV_POPULATE_WRITE);
#endif
}

Scratch::~Scratch() {
  releaseZeroed(reinterpret_cast<std::byte*>(data_), capacity_ * 4);
}

float* Scratch::reserve(int64_t count) {
  if (count > capacity_) {
    const int64_t capacity = count + count / 4;
    std::byte* grown = allocateZeroed(capacity * 4, Usage::dense);
    releaseZeroed(reinterpret_cast<std::byte*>(data_), capacity_ * 4);
    data_ = reinterpret_cast<float*>(grown);
    capacity_ = capacity;
  }
  return data_;
}

}  // namespace espalier::cpu
