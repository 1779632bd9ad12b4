#include "backends/cuda/driver/search_path.h"

#include <algorithm>

#include "support/os/library.h"
#include "support/os/paths.h"
#include "support/os/process.h"
#include "support/os/system.h"

namespace temper::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// The folder of the file that this code is in, and the three above it. A wheel is at most that deep in site-packages.
Paths folders_around_temper() {
  fs::path file = os::path_of_temper();
  Paths folders;
  while (folders.size() < 4 && file.has_relative_path()) folders.push_back(file = file.parent_path());
  return folders;
}

Paths installation_prefixes() {
  Paths prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"}) {
    if (std::optional<fs::path> prefix = os::path_in_environment(variable)) prefixes.push_back(std::move(*prefix));
  }
  if (const fs::path program = os::path_of_program(); !program.empty()) {
    prefixes.push_back(program.parent_path().parent_path());
  }
  if (!os::kIsWindows) prefixes.emplace_back("/usr/local/cuda");
  return prefixes;
}

// What is in `folder` with a name that starts so, from the highest version down.
Paths versions_in(const fs::path& folder, std::string_view start) {
  std::error_code ignored;
  Paths paths = os::list_folder(folder, ignored);
  std::erase_if(paths, [&](const fs::path& path) { return !path.filename().string().starts_with(start); });
  std::reverse(paths.begin(), paths.end());
  std::stable_sort(paths.begin(), paths.end(),
                   [](const fs::path& a, const fs::path& b) { return a.native().size() > b.native().size(); });
  return paths;
}

Paths linux_folders(std::string_view wheel_folder) {
  Paths folders;
  Paths sites = folders_around_temper();
  for (const fs::path& prefix : installation_prefixes()) {
    folders.push_back(prefix / "lib64");
    folders.push_back(prefix / "lib");
    for (const fs::path& python : versions_in(prefix / "lib", "python3")) sites.push_back(python / "site-packages");
  }
  for (const fs::path& site : sites) {
    folders.push_back(site / "nvidia" / "cu13" / "lib");
    folders.push_back(site / "nvidia" / wheel_folder / "lib");
  }
  return folders;
}

// The folders around Temper are not searched, since they may well include C:\, in which any user can make folders.
Paths windows_folders(std::string_view wheel_folder, int cuda_major) {
  Paths folders = {os::path_of_temper().parent_path()};
  const auto add_binaries = [&](const fs::path& folder) {
    folders.push_back(folder / "x64");  // Since CUDA 13.
    folders.push_back(folder);
  };
  Paths prefixes = installation_prefixes();
  std::erase_if(prefixes, [](const fs::path& prefix) { return !prefix.has_relative_path(); });
  for (const fs::path& prefix : prefixes) {
    add_binaries(prefix / "bin");
    add_binaries(prefix / "Library" / "bin");  // conda's.
  }
  if (const std::optional<fs::path> programs = os::path_in_environment("ProgramFiles")) {
    for (const fs::path& toolkit : versions_in(*programs / "NVIDIA GPU Computing Toolkit" / "CUDA", "v"))
      add_binaries(toolkit / "bin");
    for (const fs::path& cudnn : versions_in(*programs / "NVIDIA" / "CUDNN", "v"))
      for (int major = cuda_major; major >= 12; --major)
        for (const fs::path& folder : versions_in(cudnn / "bin", std::to_string(major))) add_binaries(folder);
  }
  for (const fs::path& prefix : prefixes) {
    const fs::path site = prefix / "Lib" / "site-packages";
    folders.push_back(site / "nvidia" / "cu13" / "bin" / "x86_64");
    folders.push_back(site / "nvidia" / wheel_folder / "bin");
    folders.push_back(site / "torch" / "lib");
  }
  return folders;
}

}  // namespace

Paths library_folders(std::string_view wheel_folder, int cuda_major) {
  return os::kIsWindows ? windows_folders(wheel_folder, cuda_major) : linux_folders(wheel_folder);
}

}  // namespace temper::cuda
