// What is particular to the CPU device. The suites of devices.h run on each instruction set that it has.
#include <fstream>

#include "cpu/attention_plan.h"
#include "cpu/cores.h"
#include "cpu/cpu_device.h"
#include "cpu/memory.h"
#include "test/devices.h"

namespace espalier::test {

std::vector<std::string> deviceNames() {
  return cpu::supportedPaths();
}

std::shared_ptr<Device> deviceNamed(const std::string& name, int threads) {
  return cpu::makeDevice(name, threads);
}

namespace {

TEST(Memory, PreparingToWriteChangesNoByte) {
  constexpr int64_t kBytes = 1 << 20;
  std::byte* memory = cpu::allocateZeroed(kBytes, Usage::sparse);
  std::vector<std::byte> expected(kBytes);
  for (int64_t at = 0; at < kBytes; at += 50'000) memory[at] = expected[at] = std::byte{7};
  for (int64_t first : {kBytes, kBytes - 1, int64_t{100}, int64_t{0}}) {
    cpu::prepareToWrite(memory + first, kBytes - first);
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), memory)) << first;
  }
  cpu::releaseZeroed(memory, kBytes);
}

TEST(TilePlans, WorkFollowsTheWindowAndNotTheLength) {
  // A prompt and four branches, of 2,000 tokens each.
  std::vector<int32_t> slots;
  std::vector<int32_t> parents;
  for (int32_t slot = 0; slot < 10'000; slot++) {
    slots.push_back(slot);
    parents.push_back(slot > 0 && slot % 2000 == 0 ? 1999 : slot - 1);
  }
  const auto device = cpu::makeDevice(deviceNames()[0], 1);
  KvCache cache(*device, std::vector<KvShape>{{1, 1, 1}}, std::ssize(slots), Dtype::float32, false);
  TreeLayout tree = cache.link(slots, parents);
  const std::vector<int32_t> windows{128};
  tree.windows = windows;
  EXPECT_LE(cpu::TilePlan(tree).within(128).area, std::ssize(slots) * (128 + cpu::TilePlan::kMostRows));
}

TEST(Cores, TakeTheTightestQuotaAboveTheProcess) {
  const std::filesystem::path root = testing::TempDir() + "espalier-cgroup-" + std::to_string(getpid());
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  write("proc/self/cgroup", "0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu::cgroupCores(root), std::nullopt);
  write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cpu::cgroupCores(root), 3);

  write("proc/self/cgroup", "5:memory:/old\n4:cpu,cpuacct:/old\n");
  write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu::cgroupCores(root), 1);
  std::filesystem::remove_all(root);
}

}  // namespace

}  // namespace espalier::test
