#pragma once

#include <algorithm>
#include <cstdlib>
#include <list>
#include <tuple>

#include "engine/buffer.h"

namespace espalier {

/// Working memory that sharded weights borrow, one or two at a time, while they need to be whole.
class Loans {
  struct Entry {
    Buffer<float> memory;
    bool isLent = false;
  };
  struct GiveBack {
    void operator()(Entry* entry) const { entry->isLent = false; }
  };

 public:
  /// It goes back when it is reset, and must not outlive the `Loans`.
  using Loan = std::unique_ptr<Entry, GiveBack>;

  explicit Loans(Device& device) : device_(device) {}

  /// The smallest idle memory that is large enough, holding anything. If there is none, the largest grows.
  Loan take(int64_t floats) {
    const auto distance = [&](const Entry& entry) {
      const int64_t spare = entry.memory.capacity() - floats;
      return std::tuple(entry.isLent, spare < 0, std::abs(spare));
    };
    auto best = std::ranges::min_element(entries_, {}, distance);
    if (best == entries_.end() || best->isLent) {
      best = entries_.insert(entries_.end(), {Buffer<float>(device_, 0, Usage::working)});
    }
    best->memory.reserve(floats);
    best->isLent = true;
    return Loan(&*best);
  }

  void releaseIdle() {
    entries_.remove_if([](const Entry& entry) { return !entry.isLent; });
  }

 private:
  Device& device_;
  std::list<Entry> entries_;
};

}  // namespace espalier
