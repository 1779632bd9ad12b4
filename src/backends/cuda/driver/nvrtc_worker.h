// NVRTC in a process of its own: the program `temper-nvrtc`, which is installed beside the library.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "backends/cuda/driver/library.h"
#include "support/os/child_process.h"

namespace temper::cuda {

std::filesystem::path installed_nvrtc_worker();

/// For one thread at a time.
class NvrtcWorker {
 public:
  /// Throws unless the program starts, is of this release, and loads that copy of NVRTC.
  explicit NvrtcWorker(const Library& nvrtc, std::filesystem::path program = installed_nvrtc_worker());

  /// As `compile_with_nvrtc`. If the process dies, another tries once more, and if that dies too it throws `kDevice`.
  std::string compile(const Library& nvrtc, const std::string& source, const std::string& target);

 private:
  void start(const Library& nvrtc);
  std::optional<std::string> receive() const;
  /// Returns how it ended.
  std::string stop();

  std::filesystem::path program_;
  const Library* nvrtc_ = nullptr;  // What the process has loaded. Null if there is no process.
  std::optional<os::WorkerProcess> process_;
};

}  // namespace temper::cuda
