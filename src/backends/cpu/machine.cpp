#include "backends/cpu/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "support/integers.h"

namespace temper::cpu {
namespace {

namespace fs = std::filesystem;

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// Version 2 has "quota period" in one file, with "max" for no limit. Version 1 has two files, with -1.
std::optional<int> quota_of_group(const fs::path& group) {
  std::string limits = first_line(group / "cpu.max");
  if (limits.empty()) limits = first_line(group / "cpu.cfs_quota_us") + " " + first_line(group / "cpu.cfs_period_us");
  int64_t quota = 0;
  int64_t period = 0;
  std::istringstream(limits) >> quota >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), CPU_SETSIZE));
}

int physical_cores_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  // Hardware threads of one core share its arithmetic units, which a GEMM keeps busy from one thread.
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    const std::string siblings = first_line(text("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return count_of(cores);
}

}  // namespace

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd");
  if (has_avx2) return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#endif
  return InstructionSet::kBaseline;
}

bool has_int8_dot([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return __builtin_cpu_supports("avx512vnni");
  if (set == InstructionSet::kAvx2) return __builtin_cpu_supports("avxvnni");
#endif
  return false;
}

std::string_view instruction_set_name(InstructionSet set) {
  if (set == InstructionSet::kAvx512) return "AVX-512";
  return set == InstructionSet::kAvx2 ? "AVX2" : "baseline";
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int64_t level2_cache_bytes() {
  constexpr int64_t kSmallest = 256 << 10;
  constexpr int64_t kLargest = 2 << 20;  // A larger one is shared between cores.
  return std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallest, kLargest);
}

int64_t level3_share_bytes(const fs::path& root) {
  // With a cache of 8 MiB, counting on a quarter and not on all of it makes MobileNetV2 4% faster.
  constexpr int64_t kSmallest = 1 << 20;
  constexpr int64_t kLargest = 8 << 20;
  // `sysconf` would add up the caches of all core complexes.
  int64_t size_kib = 0;
  std::istringstream(first_line(root / "sys/devices/system/cpu/cpu0/cache/index3/size")) >> size_kib;
  return size_kib <= 0 ? kLargest : std::clamp(size_kib / 4, kSmallest >> 10, kLargest >> 10) << 10;
}

void evict([[maybe_unused]] std::span<const std::byte> memory) {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("clflushopt")) return;
  for (size_t i = 0; i < memory.size(); i += 64) asm volatile("clflushopt %0" : : "m"(memory[i]));
  asm volatile("mfence" : : : "memory");
#elif defined(__aarch64__)
  for (size_t i = 0; i < memory.size(); i += 64) asm volatile("dc civac, %0" : : "r"(&memory[i]));
  asm volatile("dsb ish" : : : "memory");
#endif
}

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "id:controllers:path". Version 2 names no controllers.
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Every ancestor's limit applies too, and in a container only the topmost may be visible.
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      const std::optional<int> quota = quota_of_group(root / "sys/fs/cgroup" / controllers / group);
      if (quota && (!least || *quota < *least)) least = quota;
      if (group.empty()) break;
    }
  }
  return least;
}

int usable_cores() {
  const int cores = physical_cores_in_affinity_mask();
  return std::max(1, std::min(cores, cpu_quota().value_or(cores)));
}

}  // namespace temper::cpu
