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
  /// One of NVIDIA's, which are opened at run time.
  struct Library {
    std::string name;
    std::string path;  ///< Empty if it was not found.
    std::string version;
    bool is_usable = false;
    std::string failure;  ///< If not, why, and what to install.
  };

  std::string cpu_name;
  std::string cpu_fingerprint;  ///< Processors with the same one can use each other's plans.
  std::vector<Gpu> gpus;        ///< By ordinal.
  std::string gpu_failure;      ///< Why there are none.
  std::vector<Library> libraries;
  std::optional<std::filesystem::path> timing_cache;  ///< The default one.
};

/// It opens every library, which may take a second, and does not throw for what is missing.
TEMPER_API SystemInfo describe_system();

/// Whether the machine has an NVIDIA GPU at all, usable or not.
TEMPER_API bool has_nvidia_gpu();

/// Makes a build strict: `options.device = strict_build_device(options.device)`. A build otherwise goes on without a
/// GPU or a library that it cannot use, and gives a slower engine. This turns "auto" into "cuda" on a machine with a
/// GPU, and throws `kDevice` if the device is a GPU and a library is missing.
TEMPER_API std::string strict_build_device(const std::string& request);

}  // namespace temper
