#include "engine/profile.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "engine/executor.h"
#include "engine/head.h"

namespace espalier {

namespace {

void addCall(Timing& timing, std::chrono::steady_clock::time_point start) {
  timing.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  timing.calls++;
}

/// A kernel's name, read from the compiler's spelling of its type, so that a new kernel needs no entry here.
template <class K>
std::string kernelName() {
  constexpr std::string_view kScope = "kernel::";
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find(kScope) + kScope.size());
  return std::string(name.substr(0, name.find_first_of(";]")));
}

int64_t decodedRows(const Nodes& nodes, const Queries& queries) {
  const std::unordered_set<int32_t> slots(nodes.slots.begin(), nodes.slots.end());
  std::unordered_set<int32_t> decoded;
  for (int32_t row : queries.rows) {
    // The pass has not been checked yet.
    if (row < 0 || row >= std::ssize(nodes.parentSlots)) continue;
    if (!slots.contains(nodes.parentSlots[row])) decoded.insert(row);
  }
  return std::ssize(decoded);
}

}  // namespace

template <class Work>
void ProfiledDevice::timed(const std::string& op, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  device_->synchronize();
  if (phase_) addCall(phase_->ops[op], start);
}

/// Its times include the wait for the slowest rank.
class ProfiledDevice::Group final : public Collectives {
 public:
  Group(ProfiledDevice& device, std::shared_ptr<Collectives> group)
      : device_(device), group_(std::move(group)) {}

  int64_t rank() const override { return group_->rank(); }
  int64_t size() const override { return group_->size(); }
  void allGather(DevicePointer<float> own, DevicePointer<float> parts, int64_t words) override {
    device_.timed("AllGather", [&] { group_->allGather(own, parts, words); });
  }
  void allToAll(DevicePointer<float> sent, DevicePointer<float> received, int64_t words) override {
    device_.timed("AllToAll", [&] { group_->allToAll(sent, received, words); });
  }
  void reduceScatter(DevicePointer<float> parts, int64_t words) override {
    device_.timed("ReduceScatter", [&] { group_->reduceScatter(parts, words); });
  }

 private:
  ProfiledDevice& device_;
  std::shared_ptr<Collectives> group_;
};

std::shared_ptr<Collectives> ProfiledDevice::connect(std::shared_ptr<HostCollectives> ranks) {
  return std::make_shared<Group>(*this, device_->connect(std::move(ranks)));
}

void ProfiledDevice::notePeak() {
  if (phase_) phase_->peakBytes = std::max(phase_->peakBytes, denseBytes_);
}

DevicePointer<std::byte> ProfiledDevice::allocate(int64_t bytes, Usage usage) {
  DevicePointer<std::byte> memory;
  timed("Allocate", [&] { memory = device_->allocate(bytes, usage); });
  if (usage == Usage::sparse) sparse_.insert(memory.raw);
  if (usage != Usage::sparse) denseBytes_ += bytes;
  notePeak();
  return memory;
}

void ProfiledDevice::release(DevicePointer<std::byte> memory, int64_t bytes) noexcept {
  if (sparse_.erase(memory.raw) == 0) denseBytes_ -= bytes;
  device_->release(memory, bytes);
}

void ProfiledDevice::upload(std::span<const std::byte> source, DevicePointer<std::byte> target) {
  timed("Upload", [&] { device_->upload(source, target); });
}

void ProfiledDevice::download(DevicePointer<std::byte> source, std::span<std::byte> target) {
  timed("Download", [&] { device_->download(source, target); });
}

void ProfiledDevice::zero(DevicePointer<std::byte> memory, int64_t bytes) {
  timed("Zero", [&] { device_->zero(memory, bytes); });
}

int64_t ProfiledDevice::packedBytes(int64_t outputs, int64_t inputs, Dtype dtype) const {
  return device_->packedBytes(outputs, inputs, dtype);
}

std::unique_ptr<AttentionPlan> ProfiledDevice::planAttention(const TreeLayout& tree) {
  std::unique_ptr<AttentionPlan> plan;
  timed("PlanAttention", [&] { plan = device_->planAttention(tree); });
  return plan;
}

void ProfiledDevice::launch(const Kernel& kernel) {
  const auto nameOf = [&]<class K>(const K& launched) {
    if constexpr (std::is_same_v<K, kernel::Linear> || std::is_same_v<K, kernel::LinearBackward>) {
      if (launched.weight.data.raw == head_) return kernelName<K>() + " (head)";
    }
    return kernelName<K>();
  };
  timed(std::visit(nameOf, kernel), [&] { device_->launch(kernel); });
}

PhaseTimer::PhaseTimer(ProfiledDevice* device, const char* phase, int64_t tokens) : device_(device) {
  if (device_) begin(phase, tokens);
}

PhaseTimer::PhaseTimer(ProfiledDevice* device, const Nodes& nodes, const Queries& queries) : device_(device) {
  if (!device_) return;
  const int64_t decoded = decodedRows(nodes, queries);
  const int64_t prefilled = std::ssize(nodes.tokens) - decoded;
  if (decoded > 0) device_->profile_["decode"].tokens += decoded;
  begin(prefilled > 0 ? "prefill" : "decode", prefilled);
}

void PhaseTimer::begin(const char* phase, int64_t tokens) {
  device_->phase_ = &device_->profile_[phase];
  device_->phase_->tokens += tokens;
  device_->notePeak();
  start_ = std::chrono::steady_clock::now();
}

PhaseTimer::~PhaseTimer() {
  if (device_) addCall(std::exchange(device_->phase_, nullptr)->total, start_);
}

}  // namespace espalier
