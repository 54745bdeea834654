#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/collectives.h"
#include "engine/kernels.h"

namespace espalier {

/// The consecutive slots in which a path ends.
struct SlotRun {
  int32_t length;
  /// The parent of the first of them.
  int32_t parent;
};

/// The tree that one pass attends over, in host memory. Every slot on a row's path has been checked.
struct TreeLayout {
  /// Each row's slot.
  std::span<const int32_t> rowSlots;
  /// By slot: its parent's slot, or -1 at a root, and its number of ancestors.
  std::span<const int32_t> parents;
  std::span<const int32_t> depths;
  /// By slot, so that a path can be followed a run at a time.
  std::span<const SlotRun> runs;
  /// The most key heads that any attention op has.
  int64_t keyHeads = 1;
  /// The most query heads that any attention op has to one key head.
  int64_t queriesPerKey = 1;
  /// Whether a backward pass will use the plan too.
  bool withBackward = false;
  /// The sliding windows that attention ops have, each once.
  std::span<const int32_t> windows{};
};

/// A device's own schedule for attention over one pass's tree. Every layer uses it.
class AttentionPlan {
 public:
  virtual ~AttentionPlan() = default;
};

enum class Usage {
  dense,
  /// Much of it may never be written, so a device may back it only as it is used.
  sparse,
  /// Dense, and always written before it is read, so it need not start as zeros.
  working,
};

struct OutOfMemory : std::runtime_error {
  using runtime_error::runtime_error;
};

/// The `Linear` launches with one shape of weight, whatever their rows.
struct ProductShape {
  int64_t outputs;
  int64_t inputs;
  Dtype weightDtype;
  Dtype outDtype;

  bool operator==(const ProductShape&) const = default;
};

/// Memory and an ordered queue of work. Only `download` and `synchronize` wait for that work. One thread
/// calls it at a time.
class Device {
 public:
  virtual ~Device() = default;

  /// Returns zeroed memory, aligned to 64 bytes, or throws if there is not enough.
  virtual DevicePointer<std::byte> allocate(int64_t bytes, Usage usage) = 0;
  /// Frees memory once the work already queued is done with it.
  virtual void release(DevicePointer<std::byte> memory, int64_t bytes) noexcept = 0;
  /// The source may be changed or freed as soon as this returns.
  virtual void upload(std::span<const std::byte> source, DevicePointer<std::byte> target) = 0;
  virtual void download(DevicePointer<std::byte> source, std::span<std::byte> target) = 0;
  virtual void zero(DevicePointer<std::byte> memory, int64_t bytes) = 0;

  virtual int64_t packedBytes(int64_t outputs, int64_t inputs, Dtype dtype) const = 0;
  /// The plan must outlive the launches that use it, but not their completion.
  virtual std::unique_ptr<AttentionPlan> planAttention(const TreeLayout& tree) = 0;
  virtual void launch(const Kernel& kernel) = 0;
  /// Waits for all queued work, so that it can be timed. A device that queues nothing need not define it.
  virtual void synchronize() {}

  /// What the activations of a model with these weights are stored as, unless an op needs float32.
  virtual Dtype activationDtype(Dtype) const { return Dtype::float32; }
  /// The rows of logits that keep the head's matmuls at full speed.
  virtual int64_t headRows(int64_t /*vocabSize*/) const { return 256; }
  /// Settles any choices that affect rounding, and describes them. Given an earlier description, it makes the
  /// same choices if it can.
  virtual std::string tune(std::span<const ProductShape>, const std::string& /*earlier*/) { return {}; }
  /// Queues what `launches` does, which must depend only on `key` and the plan, and must only launch. A
  /// device may replay a recording instead of calling it.
  virtual void repeat(std::vector<int64_t> /*key*/, const AttentionPlan&,
                      const std::function<void()>& launches) {
    launches();
  }

  /// A group of the same ranks that works on this device's memory. Every one of them must call it. The group
  /// must not outlive the device.
  virtual std::shared_ptr<Collectives> connect(std::shared_ptr<HostCollectives> ranks) { return ranks; }
  /// A packed weight is one or two arrays, each of which has its rows in order. If it is two, this is the
  /// size of the first.
  virtual int64_t firstArrayBytes(const PackedWeight&) const { return 0; }
};

}  // namespace espalier
