// Running another program: to its end, or as a worker that answers requests.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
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

/// A child that reads requests from its standard input, answers on its standard output, and must exit at the end of
/// its input. So it does not outlive this process, however that ends. Ctrl-C does not reach it.
class WorkerProcess {
 public:
  /// Throws `kFile` if it cannot be started.
  WorkerProcess(const std::filesystem::path& program, const std::vector<std::string>& arguments);
  ~WorkerProcess() { finish(); }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  // These wait until all the bytes have passed, and are false if the child has ended.
  bool write(std::string_view bytes) const;
  bool read(std::span<char> bytes) const;

  /// Ends its input and waits for it. Returns what `ChildResult::failure` would hold.
  std::string finish();

 private:
  // The system's handles. Zero for `process_` means that it has finished.
  std::intptr_t process_ = 0;
  std::intptr_t requests_ = 0;
  std::intptr_t answers_ = 0;
};

}  // namespace temper::os
