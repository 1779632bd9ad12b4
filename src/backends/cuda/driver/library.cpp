#include "backends/cuda/driver/library.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/cuda/driver/search_path.h"
#include "support/fail.h"
#include "support/os/library.h"
#include "support/os/paths.h"
#include "support/os/system.h"

namespace temper::cuda {
namespace {

namespace fs = std::filesystem;

struct LibraryKind {
  std::string name;
  std::vector<int> majors;        // Best first.
  std::vector<int> older_majors;  // Only to be named in the message.
  std::string wheel_folder;       // Below `nvidia/`, in the wheels that do not share `nvidia/cu13`.
  std::string advice;
  std::vector<std::string> files;
  std::vector<std::string> older_files;
  int cuda_major = 0;
};

std::string library_file_name(LibraryId id, int major) {
  if (id == LibraryId::kDriver) return os::kIsWindows ? "nvcuda.dll" : "libcuda.so.1";
  if (id == LibraryId::kNvrtc) {
    const int minor = major == 11 ? 2 : 0;
    if (os::kIsWindows) return text("nvrtc64_{}{}_0.dll", major, minor);
    return text("libnvrtc.so.{}{}", major, minor == 0 ? "" : ".2");
  }
  const std::string_view stem = id == LibraryId::kCudnn ? "cudnn" : "cublasLt";
  return os::kIsWindows ? text("{}64_{}.dll", stem, major) : text("lib{}.so.{}", stem, major);
}

int driver_version(const Library& driver) {
  int version = 0;
  if (auto* get = reinterpret_cast<int (*)(int*)>(driver.find("cuDriverGetVersion"))) get(&version);
  return version;
}

// What is built for CUDA 13 does not work with a driver for CUDA 12. The reverse does.
bool driver_is_cuda_12() { return driver_version(open_library(LibraryId::kDriver)) / 1000 == 12; }

std::atomic<bool> is_held_to_cuda_12 = false;

LibraryKind versions_of(LibraryId id, int cuda_major) {
  const std::vector<int> majors = cuda_major == 12 ? std::vector{12} : std::vector{13, 12};
  const std::string install = text("install the CUDA {}toolkit, or the Python package ", cuda_major == 12 ? "12 " : "");
  const std::string suffix = cuda_major == 12 ? "-cu12" : "";
  if (id == LibraryId::kDriver) return {"the NVIDIA driver", {1}, {}, "", "install driver 525 or later"};
  if (id == LibraryId::kNvrtc) return {"NVRTC", majors, {11}, "cuda_nvrtc", install + "nvidia-cuda-nvrtc" + suffix};
  if (id == LibraryId::kCublasLt) return {"cuBLASLt", majors, {11, 10}, "cublas", install + "nvidia-cublas" + suffix};
  return {"cuDNN", {9}, {8, 7, 6}, "cudnn", text("install the Python package nvidia-cudnn-cu{}", cuda_major)};
}

LibraryKind kind_of(LibraryId id, int cuda_major) {
  LibraryKind kind = versions_of(id, cuda_major);
  kind.cuda_major = cuda_major;
  for (const int major : kind.majors) kind.files.push_back(library_file_name(id, major));
  for (const int major : kind.older_majors) kind.older_files.push_back(library_file_name(id, major));
  return kind;
}

// Tries the places in order. `broken` gets the loader's complaint about a copy that exists but does not load.
void* find_and_open(const LibraryKind& kind, std::string& broken) {
  for (const auto find : {os::find_loaded_library, os::find_library}) {
    for (const std::string& file : kind.files) {
      if (void* handle = find(file)) return handle;
    }
  }
  if (kind.wheel_folder.empty()) return nullptr;
  const std::vector<fs::path> folders = library_folders(kind.wheel_folder, kind.cuda_major);
  for (const std::string& file : kind.files) {
    for (const fs::path& folder : folders) {
      if (!os::exists(folder / file)) continue;
      if (void* handle = os::load_library(folder / file, os::Binding::kLazy, broken)) return handle;
    }
  }
  return nullptr;
}

// These libraries open their parts by name alone, which in a wheel fails unless those are loaded already.
void load_parts(LibraryId id, const Library& library) {
  std::vector<std::string> files;
  if (id == LibraryId::kNvrtc) {
    std::string digits = library.version;
    std::erase(digits, '.');
    files = {os::kIsWindows ? "nvrtc-builtins64_" + digits + ".dll" : "libnvrtc-builtins.so." + library.version};
  } else if (id == LibraryId::kCudnn && os::kIsWindows) {  // On Linux it has a run path.
    for (const char* part : {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"})
      files.push_back(text("cudnn_{}64_9.dll", part));
  }
  std::string ignored;
  for (const std::string& file : files)
    os::load_library(fs::path(library.path).replace_filename(file), os::Binding::kLazy, ignored);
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
  return std::any_of(kind.majors.begin(), kind.majors.end(),
                     [&](int major) { return version.starts_with(text("{}.", major)); });
}

// It is not loaded, since that would run its code.
std::optional<fs::path> find_older_copy(const LibraryKind& kind) {
  if (kind.older_files.empty()) return std::nullopt;
  std::vector<fs::path> folders = os::loader_folders();
  for (fs::path& folder : library_folders(kind.wheel_folder, kind.cuda_major)) folders.push_back(std::move(folder));
  for (const std::string& file : kind.older_files)
    for (const fs::path& folder : folders)
      if (os::exists(folder / file)) return folder / file;
  return std::nullopt;
}

std::string why_absent(const LibraryKind& kind, const std::string& broken) {
  if (!broken.empty()) return "does not load: " + broken;
  const std::optional<fs::path> older = find_older_copy(kind);
  return older ? text("was not found, and {} is too old", older->string()) : "was not found";
}

Library open_afresh(LibraryId id, int cuda_major) {
  const LibraryKind kind = kind_of(id, cuda_major);
  Library library{.name = id == LibraryId::kDriver ? "CUDA driver" : kind.name};
  std::string broken;
  library.handle = find_and_open(kind, broken);
  if (!library.is_open()) {
    library.failure =
        text("{} ({}) {}; {}", kind.name, join(kind.files, " or "), why_absent(kind, broken), kind.advice);
    return library;
  }
  library.path = os::path_of_library(library.handle).string();
  library.version = version_of(id, library);
  if (id != LibraryId::kDriver && !is_supported(kind, library.version)) {
    library.failure = text("{} at {} is version {}, but version {} is needed; {}", kind.name, library.path,
                           library.version, join(kind.majors, " or "), kind.advice);
    library.handle = nullptr;
  } else {
    load_parts(id, library);
  }
  return library;
}

}  // namespace

void* Library::find(const char* symbol) const { return is_open() ? os::find_symbol(handle, symbol) : nullptr; }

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
  std::call_once(slot.once, [&] {
    slot.library = open_afresh(id, id != LibraryId::kDriver && (is_held_to_cuda_12 || driver_is_cuda_12()) ? 12 : 13);
  });
  return slot.library;
}

const Library& open_nvrtc_12() {
  static const auto* const library = new Library(open_afresh(LibraryId::kNvrtc, 12));
  return *library;
}

Library open_nvrtc_at(const std::string& path) {
  Library library{.name = "NVRTC", .path = path};
  library.handle = os::load_library(path, os::Binding::kLazy, library.failure);
  if (!library.is_open()) return library;
  library.version = version_of(LibraryId::kNvrtc, library);
  load_parts(LibraryId::kNvrtc, library);
  return library;
}

}  // namespace temper::cuda
