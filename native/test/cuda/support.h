// What the tests of single CUDA kernels add to test/side.h.
#pragma once

#include "test/side.h"

namespace espalier::test {

constexpr Dtype kBf16 = Dtype::bfloat16;
constexpr Dtype kFloat = Dtype::float32;

/// False under the emulator, which is too slow for real sizes.
constexpr bool onRealGpu() {
#ifdef ESPALIER_EMULATED
  return false;
#else
  return true;
#endif
}

Side cudaSide();

testing::AssertionResult matchesReference(double tolerance,
                                          const std::function<std::vector<Floats>(Side&)>& body);

/// The seconds that the device takes over one call of `launches`, once it is warm.
double timeOf(Device& device, const std::function<void()>& launches);

}  // namespace espalier::test
