#include "backends/cpu/machine.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "support/cores.h"
#include "support/os/processor.h"

namespace temper::cpu {
namespace {

using SystemFiles = std::map<std::string, std::string>;

/// What `read` finds on a system that has only these files.
template <class Read>
auto read_among(const SystemFiles& files, Read read) {
  const std::filesystem::path root = ::testing::TempDir() + "temper-system-" + std::to_string(getpid());
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  const auto found = read(root);
  std::filesystem::remove_all(root);
  return found;
}

std::optional<int> quota_with(const SystemFiles& files) { return read_among(files, os::cpu_quota); }

TEST(CpuQuota, IsTheLeastOfAllAncestorsRoundedUp) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/a/b\n"},
                        {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"},
                        {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            3);
}

TEST(CpuQuota, ReadsTheFirstVersionOfControlGroups) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/x\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            1);
}

TEST(CpuQuota, IsAbsentWithoutALimit) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
}

TEST(Level3Share, IsAQuarterOfTheCacheWithinBounds) {
  const auto share_of = [](const char* size) {
    return read_among({{"sys/devices/system/cpu/cpu0/cache/index3/size", size}}, level3_share_bytes);
  };
  EXPECT_EQ(share_of("8192K\n"), 2 << 20);
  EXPECT_EQ(share_of("2048K\n"), 1 << 20);
  EXPECT_EQ(share_of("107520K\n"), 8 << 20);
  EXPECT_EQ(read_among({}, level3_share_bytes), 8 << 20);
}

}  // namespace
}  // namespace temper::cpu
