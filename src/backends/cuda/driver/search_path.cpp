#include "backends/cuda/driver/search_path.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace temper::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// The folder of the file that this code is in, and the three above it. A wheel is at most that deep in site-packages.
Paths folders_around_temper() {
  Dl_info info{};
  std::error_code error;
  fs::path file;
  if (dladdr(reinterpret_cast<void*>(&library_folders), &info) != 0) file = info.dli_fname;
  if (!file.is_absolute()) file = fs::read_symlink("/proc/self/exe", error);
  file = file.lexically_normal();
  Paths folders;
  while (folders.size() < 4 && file.has_relative_path()) folders.push_back(file = file.parent_path());
  return folders;
}

Paths installation_prefixes() {
  Paths prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"}) {
    const char* value = secure_getenv(variable);
    if (value != nullptr && fs::path(value).is_absolute()) prefixes.emplace_back(value);
  }
  std::error_code error;
  const fs::path program = fs::read_symlink("/proc/self/exe", error);
  if (!error) prefixes.push_back(program.parent_path().parent_path());
  prefixes.emplace_back("/usr/local/cuda");
  return prefixes;
}

Paths site_packages_of(const fs::path& prefix) {
  Paths folders;
  std::error_code error;
  for (fs::directory_iterator entry(prefix / "lib", error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with("python3")) folders.push_back(entry->path() / "site-packages");
  }
  std::sort(folders.rbegin(), folders.rend());
  return folders;
}

}  // namespace

Paths loader_folders() {
  const std::unique_ptr<void, int (*)(void*)> program(dlopen(nullptr, RTLD_LAZY), dlclose);
  Dl_serinfo sizes{};
  if (!program || dlinfo(program.get(), RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> buffer(sizes.dls_size / sizeof(Dl_serinfo) + 1, sizes);
  if (dlinfo(program.get(), RTLD_DI_SERINFO, buffer.data()) != 0) return {};
  Paths folders;
  const Dl_serpath* entries = buffer[0].dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) folders.emplace_back(entries[i].dls_name);
  return folders;
}

Paths library_folders(std::string_view wheel_folder) {
  Paths folders;
  Paths sites = folders_around_temper();
  for (const fs::path& prefix : installation_prefixes()) {
    folders.push_back(prefix / "lib64");
    folders.push_back(prefix / "lib");
    for (fs::path& site : site_packages_of(prefix)) sites.push_back(std::move(site));
  }
  for (const fs::path& site : sites) {
    folders.push_back(site / "nvidia" / "cu13" / "lib");
    folders.push_back(site / "nvidia" / wheel_folder / "lib");
  }
  return folders;
}

}  // namespace temper::cuda
