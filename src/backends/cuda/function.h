// From CUDA source to a launch.
//
// Every kernel of ours may start while the one before it is still running (programmatic dependent launch). So each
// calls `release_dependents()` early, and `grid_dependency_wait()` before it writes anything or reads anything but
// constants: see `device/prelude.cuh`. Pointers to activations must not be `const __restrict__`, nor be read with
// `__ldg`, since the compiler may move such loads above the wait.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "backends/cuda/gpu.h"

namespace temper::cuda {

struct KernelSource {
  /// What profilers show, usually `Problem::name`. Sources with equal text share one compilation, and its name.
  std::string name;
  /// Defines `extern "C" __global__ void KERNEL_NAME(...)`. It may include any `.cuh` file of this back end, as
  /// `#include "backends/cuda/device/prelude.cuh"`, and nothing else.
  std::string text;
  /// Compile for `sm_90a` rather than `sm_90`, as `wgmma` and `setmaxnreg` need.
  bool is_architecture_specific = false;
  /// It gains more from a large L1 cache than from starting while the kernel before it runs.
  bool prefers_l1 = false;
};

struct Extent3 {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

struct LaunchShape {
  Extent3 grid;  ///< In blocks. If it is empty, nothing is launched.
  Extent3 block;
  Extent3 cluster;
  int shared_bytes = 0;  ///< Dynamic. Anything up to the GPU's limit works without opting in.
};

/// The values of a kernel's parameters, in order. It allocates nothing.
class KernelArguments {
 public:
  template <class... Values>
  explicit KernelArguments(const Values&... values) {
    (add(values), ...);
  }

  template <class Value>
  void add(const Value& value) {
    static_assert(std::is_trivially_copyable_v<Value>);
    add_bytes(&value, sizeof(Value), alignof(Value));  // NOLINT(bugprone-sizeof-expression): pointers are values too.
  }
  void add_bytes(const void* value, std::size_t size_bytes, std::size_t alignment);
  /// Makes the last parameter, a struct of 8-byte members, longer by one.
  void add_member(std::uint64_t value);

 private:
  friend class Function;
  static constexpr std::size_t kMostBytes = 4096;
  static constexpr std::size_t kMostParameters = 64;

  alignas(128) std::array<std::byte, kMostBytes> bytes_;
  std::array<std::size_t, kMostParameters> offsets_;
  std::size_t size_bytes_ = 0;
  std::size_t count_ = 0;
};

/// A compiled kernel. Copies share it. Thread-safe.
class Function {
 public:
  /// Compiles, unless `code` has the result, and loads it if the GPU is present. Throws with the compiler's log.
  Function(const Gpu& gpu, const KernelSource& source, CodeCache& code);

  /// For `Launch::run`. It overlaps the kernel before it where the GPU and the stream allow that.
  void launch(Stream& stream, const LaunchShape& shape, const KernelArguments& arguments) const;

  /// Null if the GPU is not present.
  CUfunction native() const;

 private:
  std::shared_ptr<const Module> module_;
};

}  // namespace temper::cuda
