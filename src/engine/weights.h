// The weights section: the elements of every large constant, once. Graph text refers to them by their offset in it.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "support/integers.h"
#include "temper/tensor.h"

namespace temper {

/// Collects tensors without copying them.
class WeightWriter {
 public:
  /// The tensor's offset. A view into an earlier tensor, or an equal one, takes no more room.
  int64_t store(const Tensor& tensor);
  /// Valid while the writer is.
  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  struct Stored {
    Tensor tensor;
    int64_t offset = 0;
  };
  int64_t store_content(const Tensor& tensor);

  std::map<std::uintptr_t, Stored> by_address_;
  std::multimap<std::uint64_t, Stored> by_hash_;
  std::vector<std::string_view> pieces_;
  int64_t size_bytes_ = 0;
};

/// A view into `section`, a tensor of bytes, that keeps it alive. Throws `kDamagedEngine` if it would not fit.
Tensor weight_at(const Tensor& section, int64_t offset, DType dtype, const Ints& shape);

}  // namespace temper
