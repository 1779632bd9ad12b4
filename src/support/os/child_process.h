// Running another program to its end.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

namespace temper::os {

struct ChildResult {
  std::string output;
  std::string failure;  ///< Empty if it exited with status 0, and otherwise such as "was ended by signal 11".
};

/// The child has this process's environment and standard error, and is ended when the time is up.
/// Throws `kFile` if it cannot be started.
ChildResult run_child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                      std::chrono::seconds time_limit);

}  // namespace temper::os
