// The devices and the libraries of this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "temper/export.h"

namespace temper {

struct SystemInfo {
  struct Gpu {
    std::string name;
    int architecture = 0;  ///< 90 stands for sm_90.
    std::int64_t memory_bytes = 0;
  };
  /// One of NVIDIA's libraries, which are opened at run time.
  struct Library {
    std::string name;
    std::string path;  ///< Empty if it was not found.
    std::string version;
    bool is_usable = false;
    std::string failure;  ///< Why it is unusable, and what to install.
  };

  std::string cpu_name;
  std::string cpu_fingerprint;  ///< Processors with the same fingerprint can share plans.
  std::vector<Gpu> gpus;        ///< By ordinal.
  std::string gpu_failure;      ///< Why no GPU was found, if there is none.
  std::vector<Library> libraries;
  std::optional<std::filesystem::path> timing_cache;  ///< The default timing cache.
};

/// Opens every library, which may take a second. A missing one is reported, and does not throw.
TEMPER_API SystemInfo describe_system();

/// Whether the machine has an NVIDIA GPU at all, usable or not.
TEMPER_API bool has_nvidia_gpu();

/// The ordinal of the GPU whose context is current on this thread, as after `cudaSetDevice`, if there is one.
TEMPER_API std::optional<int> current_gpu();

}  // namespace temper
