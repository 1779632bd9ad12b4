#include "backends/cuda/driver/library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/cuda/driver/search_path.h"
#include "support/fail.h"

namespace temper::cuda {
namespace {

namespace fs = std::filesystem;

struct LibraryKind {
  std::string name;
  std::vector<std::string> sonames;  // Best first.
  std::string wheel_folder;          // Below `nvidia/`, in the wheels that do not share `nvidia/cu13`.
  std::string advice;
  std::vector<std::string> older_sonames;  // Only to be named in the message.
};

int driver_version(const Library& driver) {
  int version = 0;
  if (auto* get = reinterpret_cast<int (*)(int*)>(driver.find("cuDriverGetVersion"))) get(&version);
  return version;
}

// What is built for CUDA 13 does not work with a driver for CUDA 12. The reverse does.
bool driver_is_cuda_12() { return driver_version(open_library(LibraryId::kDriver)) / 1000 == 12; }

std::atomic<bool> is_held_to_cuda_12 = false;

LibraryKind kind_of(LibraryId id) {
  if (id == LibraryId::kDriver) return {"the NVIDIA driver", {"libcuda.so.1"}, "", "install driver 525 or later"};
  const bool is_12 = is_held_to_cuda_12 || driver_is_cuda_12();
  const auto sonames = [&](const std::string& stem) {
    return is_12 ? std::vector{stem + ".12"} : std::vector{stem + ".13", stem + ".12"};
  };
  const std::string install = "install the CUDA toolkit, or the Python package ";
  const std::string suffix = is_12 ? "-cu12" : "";
  if (id == LibraryId::kNvrtc) {
    return {
        "NVRTC", sonames("libnvrtc.so"), "cuda_nvrtc", install + "nvidia-cuda-nvrtc" + suffix, {"libnvrtc.so.11.2"}};
  }
  if (id == LibraryId::kCublasLt) {
    return {"cuBLASLt",
            sonames("libcublasLt.so"),
            "cublas",
            install + "nvidia-cublas" + suffix,
            {"libcublasLt.so.11", "libcublasLt.so.10"}};
  }
  return {"cuDNN",
          {"libcudnn.so.9"},
          "cudnn",
          text("install the Python package nvidia-cudnn-cu{}", is_12 ? 12 : 13),
          {"libcudnn.so.8", "libcudnn.so.7", "libcudnn.so.6"}};
}

// Tries the places in order. `broken` gets the loader's complaint about a copy that exists but does not load.
void* find_and_open(const LibraryKind& kind, std::string& broken) {
  for (const int only_if_loaded : {RTLD_NOLOAD, 0}) {
    for (const std::string& soname : kind.sonames) {
      if (void* handle = dlopen(soname.c_str(), RTLD_LAZY | RTLD_LOCAL | only_if_loaded)) return handle;
    }
  }
  if (kind.wheel_folder.empty()) return nullptr;
  const std::vector<fs::path> folders = library_folders(kind.wheel_folder);
  for (const std::string& soname : kind.sonames) {
    for (const fs::path& folder : folders) {
      std::error_code ignored;
      if (!fs::exists(folder / soname, ignored)) continue;
      if (void* handle = dlopen((folder / soname).c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
      broken = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it by thread.
    }
  }
  return nullptr;
}

std::string path_of(void* handle) {
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return "an unknown path";
  return fs::path(map->l_name).lexically_normal().string();
}

std::string version_of(LibraryId id, const Library& library) {
  if (id == LibraryId::kDriver) {
    const int version = driver_version(library);
    return text("{}.{}", version / 1000, version % 1000 / 10);
  }
  if (id == LibraryId::kNvrtc) {
    int major = 0;
    int minor = 0;
    if (auto* get = reinterpret_cast<int (*)(int*, int*)>(library.find("nvrtcVersion"))) get(&major, &minor);
    return text("{}.{}", major, minor);
  }
  const char* symbol = id == LibraryId::kCudnn ? "cudnnGetVersion" : "cublasLtGetVersion";
  auto* get = reinterpret_cast<std::size_t (*)()>(library.find(symbol));
  const std::size_t version = get != nullptr ? get() : 0;
  const std::size_t major_unit = id == LibraryId::kCudnn && version < 10000 ? 1000 : 10000;  // It changed with 9.
  return text("{}.{}.{}", version / major_unit, version % major_unit / 100, version % 100);
}

// A file's name is no proof of its version, since people make links to get past a loader's complaint.
bool is_supported(const LibraryKind& kind, const std::string& version) {
  const std::string suffix = ".so." + version.substr(0, version.find('.'));
  return std::any_of(kind.sonames.begin(), kind.sonames.end(),
                     [&](const std::string& name) { return name.ends_with(suffix); });
}

std::string supported_versions(const LibraryKind& kind) {
  std::vector<std::string> majors;
  for (const std::string& soname : kind.sonames) majors.push_back(soname.substr(soname.rfind('.') + 1));
  return join(majors, " or ");
}

// It is not loaded, since that would run its code.
std::optional<fs::path> find_older_copy(const LibraryKind& kind) {
  if (kind.older_sonames.empty()) return std::nullopt;
  std::vector<fs::path> folders = loader_folders();
  for (fs::path& folder : library_folders(kind.wheel_folder)) folders.push_back(std::move(folder));
  for (const std::string& soname : kind.older_sonames)
    for (const fs::path& folder : folders)
      if (std::error_code ignored; fs::exists(folder / soname, ignored)) return folder / soname;
  return std::nullopt;
}

std::string why_absent(const LibraryKind& kind, const std::string& broken) {
  if (!broken.empty()) return "does not load: " + broken;
  const std::optional<fs::path> older = find_older_copy(kind);
  return older ? text("was not found, and {} is too old", older->string()) : "was not found";
}

Library open_afresh(LibraryId id) {
  const LibraryKind kind = kind_of(id);
  Library library{.name = id == LibraryId::kDriver ? "CUDA driver" : kind.name};
  std::string broken;
  library.handle = find_and_open(kind, broken);
  if (!library.is_open()) {
    library.failure =
        text("{} ({}) {}; {}", kind.name, join(kind.sonames, " or "), why_absent(kind, broken), kind.advice);
    return library;
  }
  library.path = path_of(library.handle);
  library.version = version_of(id, library);
  if (id != LibraryId::kDriver && !is_supported(kind, library.version)) {
    library.failure = text("{} at {} is version {}, but version {} is needed; {}", kind.name, library.path,
                           library.version, supported_versions(kind), kind.advice);
    library.handle = nullptr;
  } else if (id == LibraryId::kNvrtc) {
    // NVRTC opens this by name alone, which fails in a wheel unless it is loaded already.
    const fs::path builtins = fs::path(library.path).replace_filename("libnvrtc-builtins.so." + library.version);
    dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  return library;
}

}  // namespace

void* Library::find(const char* symbol) const { return is_open() ? dlsym(handle, symbol) : nullptr; }

void* Library::require(const char* symbol) const {
  if (!is_open()) fail(Code::kDevice, "{}", failure);
  void* address = find(symbol);
  if (address == nullptr) fail(Code::kDevice, "{} {} at {} has no function {}", name, version, path, symbol);
  return address;
}

void hold_to_cuda_12() { is_held_to_cuda_12 = true; }

const Library& open_library(LibraryId id) {
  struct Slot {
    std::once_flag once;
    Library library;
  };
  static auto* const slots = new std::array<Slot, 4>();  // Never destroyed, so usable at exit.
  Slot& slot = slots->at(static_cast<std::size_t>(id));
  std::call_once(slot.once, [&] { slot.library = open_afresh(id); });
  return slot.library;
}

}  // namespace temper::cuda
