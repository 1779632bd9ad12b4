// The source of a hand-written kernel: the constants that specialise it, its sizes, and then its `.cuh` file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/function.h"
#include "ir/dim.h"

namespace temper::cuda {

/// Counts of rows, pixels and threads are `int` in the kernels. This leaves room for rounding up to tiles.
inline constexpr int64_t kLargestCount = (int64_t{1} << 31) - (1 << 20);

/// The members of a kernel's `struct Sizes`. One that is known is a constant, and the others are passed.
class KernelSizes {
 public:
  /// Declared as `int`.
  void add_count(std::string name, const Dim& value) { members_.push_back({std::move(name), value, true}); }
  /// Declared with 64 bits.
  void add_stride(std::string name, const Dim& value) { members_.push_back({std::move(name), value, false}); }

  std::string definition() const;
  /// The struct's words. Throws `kUnsupported` if a count is above `kLargestCount`.
  Ints bind(const Bindings& bindings) const;

 private:
  struct Member {
    std::string name;
    Dim value;
    bool is_count;
  };
  std::vector<Member> members_;
};

/// Adds what `KernelSizes::bind` gave as the next parameter.
void add_sizes(KernelArguments& arguments, const Ints& words);

class KernelText {
 public:
  /// `file` is in `kernels/device/`.
  explicit KernelText(std::string_view file) : file_(file) {}

  KernelText& set(std::string_view name, int64_t value);
  KernelText& set_flag(std::string_view name, bool value);
  KernelText& add(std::string_view definitions);

  KernelSizes sizes;

  std::string str() const;

 private:
  std::string file_;
  std::string definitions_;
};

}  // namespace temper::cuda
