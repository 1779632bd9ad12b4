// How many cores this process can keep busy. Every count of threads starts from here.
#pragma once

#include <filesystem>
#include <optional>

namespace temper {

/// How many cores' worth of time this process's control groups allow, rounded up. Nothing if they set no limit.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// The physical cores in the affinity mask, within the quota. At least 1.
int available_cores();

}  // namespace temper
