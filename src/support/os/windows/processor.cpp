#include "support/os/processor.h"

#include <array>
#include <vector>

#include "support/integers.h"
#include "support/os/windows/win32.h"

namespace temper::os {
namespace {

/// The cores and caches of this process's processor group, in which its threads start.
std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> processor_parts() {
  DWORD size_bytes = 0;
  GetLogicalProcessorInformation(nullptr, &size_bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(size_bytes / sizeof parts[0]);
  if (!GetLogicalProcessorInformation(parts.data(), &size_bytes)) return {};
  return parts;
}

int64_t cache_bytes(int level) {
  for (const auto& part : processor_parts())
    if (part.Relationship == RelationCache && part.Cache.Level == level) return part.Cache.Size;
  return 0;
}

}  // namespace

int physical_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  // The mask is empty if the process spans several groups.
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) || allowed == 0) allowed = ~DWORD_PTR{0};
  int count = 0;
  for (const auto& part : processor_parts())
    count += part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0 ? 1 : 0;
  return count;
}

std::optional<int> cpu_quota(const std::filesystem::path& /*root*/) {
  constexpr DWORD kCapped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  constexpr int64_t kWholeMachine = 10'000;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION limit{};
  if (!QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &limit, sizeof limit, nullptr) ||
      (limit.ControlFlags & kCapped) != kCapped)
    return std::nullopt;
  return static_cast<int>(
      ceil_div(int64_t{limit.CpuRate} * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), kWholeMachine));
}

#ifdef __x86_64__
// Windows needs no request: if it has enabled the registers, a thread gets room for them when it first uses them.
bool request_tile_registers() { return true; }
#endif

std::string processor_name() {
  std::array<wchar_t, 256> buffer{};
  DWORD size_bytes = sizeof buffer;
  if (RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", L"ProcessorNameString",
                   RRF_RT_REG_SZ, nullptr, buffer.data(), &size_bytes) != ERROR_SUCCESS)
    return "";
  std::string name = to_utf8(buffer.data());
  return name.erase(name.find_last_not_of(' ') + 1);
}

int64_t level2_cache_bytes() { return cache_bytes(2); }

int64_t level3_cache_bytes(const std::filesystem::path& /*root*/) { return cache_bytes(3); }

}  // namespace temper::os
