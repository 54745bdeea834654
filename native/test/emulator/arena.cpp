#include "arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "poison.h"
#include "runtime.h"

namespace emulator {

namespace {

constexpr size_t kArenaBytes = size_t{64} << 30;
/// One huge page.
constexpr size_t kGrowthBytes = 2 << 20;

struct Arena {
  Arena() {
    void* mapping = mmap(nullptr, kArenaBytes + kGrowthBytes, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(mapping != MAP_FAILED, "There is no address space for device memory.", cudaErrorMemoryAllocation);
    base = static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % kGrowthBytes;
#ifdef MADV_HUGEPAGE
    // Without a protection key, `setAccess` visits every page, which in small pages takes most of a test's
    // time.
    madvise(base, kArenaBytes, MADV_HUGEPAGE);
#endif
    gaps[base] = kArenaBytes;
#ifdef PKEY_DISABLE_ACCESS
    key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
#endif
  }

  /// A protection key switches access for one thread, with no system call. Without one, pages are changed.
  void setAccess(bool allowed) {
#ifdef PKEY_DISABLE_ACCESS
    if (key >= 0) return static_cast<void>(pkey_set(key, allowed ? 0 : PKEY_DISABLE_ACCESS));
#endif
    mprotect(base, mappedBytes, allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

  void growTo(size_t bytes) {
    if (bytes <= mappedBytes) return;
    std::byte* end = base + mappedBytes;
    const size_t more = (bytes - mappedBytes + kGrowthBytes - 1) / kGrowthBytes * kGrowthBytes;
    require(mprotect(end, more, PROT_READ | PROT_WRITE) == 0, "The host is out of memory.",
            cudaErrorMemoryAllocation);
#ifdef PKEY_DISABLE_ACCESS
    if (key >= 0) pkey_mprotect(end, more, PROT_READ | PROT_WRITE, key);
#endif
    forbid(end, more);
    mappedBytes += more;
  }

  std::byte* base;
  size_t mappedBytes = 0;
  int key = -1;
  int accesses = 0;
  std::map<std::byte*, size_t> gaps;
  std::map<const void*, Guarded> allocations;
  /// Kernels ask about the same few allocations over and over.
  std::array<Guarded, 4> recent;
  size_t misses = 0;
};

Failure overrunOf(const Guarded& allocation) {
  return {cudaErrorIllegalAddress,
          "Something wrote just outside an allocation of " + std::to_string(allocation.bytes) + " bytes."};
}

}  // namespace

DeviceAccess::DeviceAccess() {
  if (lasting<Arena>().accesses++ == 0) lasting<Arena>().setAccess(true);
}

DeviceAccess::~DeviceAccess() {
  if (--lasting<Arena>().accesses == 0) lasting<Arena>().setAccess(false);
}

std::byte* takeDeviceMemory(size_t bytes) {
  Arena& arena = lasting<Arena>();
  const DeviceAccess access;
  const size_t span = Guarded::spanOf(bytes);
  const auto gap = std::ranges::find_if(arena.gaps, [&](const auto& gap) { return gap.second >= span; });
  require(gap != arena.gaps.end(), "", cudaErrorMemoryAllocation);
  const Guarded taken{gap->first, bytes};
  arena.growTo(taken.start + span - arena.base);
  if (gap->second > span) arena.gaps[taken.start + span] = gap->second - span;
  arena.gaps.erase(gap);
  taken.open();
  arena.allocations[taken.data()] = taken;
  return taken.data();
}

void returnDeviceMemory(const void* memory) {
  Arena& arena = lasting<Arena>();
  const DeviceAccess access;
  const Guarded returned = arena.allocations.extract(memory).mapped();
  arena.recent = {};
  const bool intact = returned.close();
  fillWithPoison(returned.start, returned.span());
  forbid(returned.start, returned.span());

  auto gap = arena.gaps.emplace(returned.start, returned.span()).first;
  if (gap != arena.gaps.begin()) --gap;
  while (gap != arena.gaps.end() && gap->first <= returned.start) {
    const auto next = std::next(gap);
    if (next != arena.gaps.end() && gap->first + gap->second == next->first) {
      gap->second += next->second;
      arena.gaps.erase(next);
    } else {
      gap = next;
    }
  }
  if (!intact) throw overrunOf(returned);
}

void checkMargins() {
#ifndef EMULATOR_ASAN
  for (const auto& [memory, allocation] : lasting<Arena>().allocations) {
    if (!allocation.close()) throw overrunOf(allocation);
  }
#endif
}

bool isDeviceMemory(const void* memory, size_t bytes) {
  Arena& arena = lasting<Arena>();
  for (const Guarded& allocation : arena.recent) {
    if (allocation.start && allocation.contains(memory, bytes)) return true;
  }
  auto found = arena.allocations.upper_bound(memory);
  if (found == arena.allocations.begin() || !(--found)->second.contains(memory, bytes)) return false;
  arena.recent[arena.misses++ % arena.recent.size()] = found->second;
  return true;
}

bool isDeviceAddress(const void* memory) {
  return reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(lasting<Arena>().base) <
         kArenaBytes;
}

}  // namespace emulator
