#pragma once

#include "engine/device.h"

namespace espalier::cpu {

/// Zeroed memory aligned to 64 bytes. Throws `OutOfMemory` if there is not enough.
std::byte* allocateZeroed(int64_t bytes, Usage usage);
void releaseZeroed(std::byte* memory, int64_t bytes) noexcept;

/// Backs sparse memory that is about to be added to, where the system can, and changes no byte. Otherwise
/// each new page faults twice: when it is read, and again when it is written.
void prepareToWrite(void* memory, int64_t bytes) noexcept;

/// Working memory for a kernel. It only grows, so a steady workload allocates nothing.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch();

  /// At least `count` floats, with whatever was last written there.
  float* reserve(int64_t count);
  float* data() const { return data_; }

 private:
  float* data_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace espalier::cpu
