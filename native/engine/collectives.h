#pragma once

#include <memory>

#include "engine/tensor.h"

namespace espalier {

/// Exchanges among a group of ranks, in one device's memory and in the order of its queue. Every rank of the
/// group must make the same calls in the same order. Sizes count 4-byte words, which only `reduceScatter`
/// takes to be floats. An array "of parts" has `size()` parts of `words` each, in the order of the ranks.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual int64_t rank() const = 0;
  virtual int64_t size() const = 0;
  /// Fills an array of parts with every rank's `own`, which may be this rank's part of it.
  virtual void allGather(DevicePointer<float> own, DevicePointer<float> parts, int64_t words) = 0;
  /// Part `i` of `sent` goes to rank `i`, and part `i` of `received` comes from it.
  virtual void allToAll(DevicePointer<float> sent, DevicePointer<float> received, int64_t words) = 0;
  /// Replaces this rank's part with the sum of that part over the ranks. The order of the sum may depend on
  /// `words`, so it is only for gradients.
  virtual void reduceScatter(DevicePointer<float> parts, int64_t words) = 0;
};

/// A group that works on the host's memory, and has finished when a call returns.
class HostCollectives : public Collectives {
 public:
  /// The group of the ranks that give the same colour, in their present order.
  virtual std::shared_ptr<HostCollectives> split(int64_t colour) = 0;

  /// `allGather` on the host's own objects.
  template <class T>
  void allGatherValues(const T& own, T* all) {
    static_assert(sizeof(T) % sizeof(float) == 0);
    all[rank()] = own;
    allGather({reinterpret_cast<float*>(all + rank())}, {reinterpret_cast<float*>(all)},
              sizeof(T) / sizeof(float));
  }
};

}  // namespace espalier
