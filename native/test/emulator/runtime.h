// What every imitated call shares: one lock, and one way to fail.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "emulator/controls.h"

namespace emulator {

/// The least that a card of compute capability 8.0 or later lets a block ask for.
constexpr size_t kMostSharedBytes = 99 << 10;

struct Failure {
  cudaError_t status;
  std::string reason;
};

inline void require(bool holds, const char* reason, cudaError_t status = cudaErrorInvalidValue) {
  if (!holds) throw Failure{status, reason};
}

/// Guards all of the emulator's state, and is held while kernels run.
std::recursive_mutex& bigLock();
Counts& tally();
/// The calling thread's, among those that CUDA_VISIBLE_DEVICES lists. They all share one memory.
int& currentDevice();
void complain(const std::string& reason);
/// Makes every later call fail.
void breakContext(cudaError_t status);
/// Runs a call of the runtime under the lock. A `Failure` becomes its status and the thread's last error.
cudaError_t call(const std::function<void()>& body);

/// State that is never destroyed, since a model may be closed while the process exits.
template <class T>
T& lasting() {
  static T* const state = new T();
  return *state;
}

/// The live objects of one kind, so that a stale handle is an error rather than a crash.
template <class T>
class Handles {
 public:
  static T* create(T value = {}) {
    auto object = std::make_shared<T>(std::move(value));
    return (all()[object.get()] = object).get();
  }
  static const std::shared_ptr<T>& get(const T* handle) {
    const auto found = all().find(handle);
    require(found != all().end(), "A handle is null, or was destroyed.", cudaErrorInvalidResourceHandle);
    return found->second;
  }
  static void destroy(const T* handle) { all().erase(get(handle).get()); }
  static auto& all() { return lasting<std::map<const T*, std::shared_ptr<T>>>(); }
};

}  // namespace emulator
