// The folder `support/os` holds every call into the operating system. Each header here has one source in `posix/` and
// one in `windows/`. Paths are `std::filesystem::path`, and every other string is UTF-8.
#pragma once

namespace temper::os {

/// For names and conventions that differ, such as those of NVIDIA's libraries. Calls that differ belong in this folder.
#ifdef _WIN32
inline constexpr bool kIsWindows = true;
#else
inline constexpr bool kIsWindows = false;
#endif

}  // namespace temper::os
