// Finding and opening NVIDIA's libraries at run time. A copy that the process has loaded already, such as PyTorch's,
// comes first; then the system's folders; then the `nvidia-*` wheels. A library stays open for ever. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace temper::cuda {

enum class LibraryId : std::uint8_t { kDriver, kNvrtc, kCublasLt, kCudnn };

struct Library {
  std::string name;     ///< "cuDNN"
  std::string path;     ///< Empty if it was not found.
  std::string version;  ///< "9.14.0"
  std::string failure;  ///< Why it could not be opened or used, and what to install.
  void* handle = nullptr;

  bool is_open() const { return handle != nullptr; }
  /// Null if there is no such symbol.
  void* find(const char* symbol) const;
  /// Throws `kDevice` if the library is not open or lacks the symbol.
  void* require(const char* symbol) const;

  template <class Function>
  void load(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }
};

/// Libraries that are opened from now on are those of CUDA 12, whatever the driver allows.
void hold_to_cuda_12();

/// Tries once, and remembers. Opening cuBLASLt or cuDNN takes about half a second. It does not throw: see `failure`.
const Library& open_library(LibraryId id);
/// The same for the NVRTC of CUDA 12, which a process may need beside that of 13.
const Library& open_nvrtc_12();
/// For a worker, which must use the copy that its parent has chosen. It does not throw either.
Library open_nvrtc_at(const std::string& path);

}  // namespace temper::cuda
