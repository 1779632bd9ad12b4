#include "support/os/process.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

namespace temper::os {

namespace fs = std::filesystem;

std::vector<std::string> start_program(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);
  return {argv, argv + argc};
}

fs::path path_of_program() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);
}

std::string text_in_environment(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<fs::path> path_in_environment(const char* variable) {
  const std::string value = text_in_environment(variable);
  if (!value.starts_with('/')) return std::nullopt;
  return value;
}

std::optional<fs::path> cache_folder() {
  if (std::optional<fs::path> folder = path_in_environment("XDG_CACHE_HOME")) return folder;
  if (const std::optional<fs::path> home = path_in_environment("HOME")) return *home / ".cache";
  return std::nullopt;
}

// The default is /var/tmp, since /tmp is often in RAM.
fs::path scratch_folder() {
  const char* const chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

// The usual soft limit is 1,024.
void raise_open_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  // Once there are threads, each doubling of the kernel's table of descriptors stalls `accept` for an RCU grace period.
  constexpr rlim_t kReservedDescriptors = 1 << 16;
  close(fcntl(STDERR_FILENO, F_DUPFD, static_cast<int>(std::min(limit.rlim_cur, kReservedDescriptors) - 1)));
}

}  // namespace temper::os
