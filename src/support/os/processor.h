// What the system says about the processor. `root` is where Linux's /proc and /sys are, for tests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace temper::os {

/// Those on which this process may run. The hyper-threads of a core count as one.
int physical_cores();

/// How many cores' worth of time the process's control groups or its job object allow, rounded up. Nothing if they set
/// no limit.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// Empty if it is unknown.
std::string processor_name();

#ifdef __x86_64__
/// Asks the system to save AMX's registers for this process's threads, and returns whether it will.
bool request_tile_registers();
#endif

#ifdef __aarch64__
/// Whether it has SDOT and UDOT, which are optional from Armv8.2 on. Only for Linux.
bool has_arm_dot_product();
#endif

// The caches that the first core uses. Not positive if they are unknown.
std::int64_t level2_cache_bytes();
std::int64_t level3_cache_bytes(const std::filesystem::path& root = "/");

}  // namespace temper::os
