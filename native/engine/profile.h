#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/device.h"

namespace espalier {

struct Nodes;
struct Queries;

/// The time that some calls took.
struct Timing {
  double seconds = 0;
  int64_t calls = 0;
};

/// One kind of call to the engine, with the rows that it ran and the work that it gave the device.
struct PhaseProfile {
  Timing total;
  int64_t tokens = 0;
  /// The most dense memory that the device held, which is all but the KV caches.
  int64_t peakBytes = 0;
  std::map<std::string, Timing> ops;
};

/// By the name of the phase.
using Profile = std::map<std::string, PhaseProfile>;

/// Passes everything on to another device, and times it. It waits for that device after each call, so work
/// that would overlap does not. Work outside a `PhaseTimer` is not recorded.
class ProfiledDevice final : public Device {
 public:
  explicit ProfiledDevice(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  /// Lists the matmuls with this weight apart from the layers'.
  void setHead(const PackedWeight& head) { head_ = head.data.raw; }
  /// Returns what was recorded since the last call.
  Profile take() { return std::exchange(profile_, {}); }

  DevicePointer<std::byte> allocate(int64_t bytes, Usage usage) override;
  void release(DevicePointer<std::byte> memory, int64_t bytes) noexcept override;
  void upload(std::span<const std::byte> source, DevicePointer<std::byte> target) override;
  void download(DevicePointer<std::byte> source, std::span<std::byte> target) override;
  void zero(DevicePointer<std::byte> memory, int64_t bytes) override;
  int64_t packedBytes(int64_t outputs, int64_t inputs, Dtype dtype) const override;
  std::unique_ptr<AttentionPlan> planAttention(const TreeLayout& tree) override;
  void launch(const Kernel& kernel) override;
  void synchronize() override { device_->synchronize(); }
  Dtype activationDtype(Dtype weights) const override { return device_->activationDtype(weights); }
  int64_t headRows(int64_t vocabSize) const override { return device_->headRows(vocabSize); }
  std::string tune(std::span<const ProductShape> shapes, const std::string& earlier) override {
    return device_->tune(shapes, earlier);
  }
  std::shared_ptr<Collectives> connect(std::shared_ptr<HostCollectives> ranks) override;
  int64_t firstArrayBytes(const PackedWeight& weight) const override {
    return device_->firstArrayBytes(weight);
  }

 private:
  friend class PhaseTimer;
  class Group;

  template <class Work>
  void timed(const std::string& op, const Work& work);
  void notePeak();

  std::shared_ptr<Device> device_;
  const std::byte* head_ = nullptr;
  std::set<const std::byte*> sparse_;
  int64_t denseBytes_ = 0;
  Profile profile_;
  PhaseProfile* phase_ = nullptr;
};

/// Counts its own lifetime, and the device's work meanwhile, as one call of a phase. With no device, it does
/// nothing.
class PhaseTimer {
 public:
  PhaseTimer(ProfiledDevice* device, const char* phase, int64_t tokens = 0);
  /// A sampling pass. A row is decoded if a token is drawn from it and its parent was cached before the pass.
  /// Any other row is prefilled, and makes the pass's time count as "prefill" rather than "decode".
  PhaseTimer(ProfiledDevice* device, const Nodes& nodes, const Queries& queries);
  PhaseTimer(const PhaseTimer&) = delete;
  ~PhaseTimer();

 private:
  void begin(const char* phase, int64_t tokens);

  ProfiledDevice* device_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace espalier
