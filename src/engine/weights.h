// The weights section: the elements of every large constant, once. Graph text refers to them by their offset in it.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "support/byte_stream.h"
#include "support/integers.h"
#include "temper/tensor.h"

namespace temper {

class WeightBlock;

/// Collects tensors without copying them.
class WeightWriter {
 public:
  /// The section starts with all of `base`, if there is one. Tensors inside that are not read.
  explicit WeightWriter(const WeightBlock* base = nullptr);

  /// The tensor's offset. A view into an earlier tensor, or an equal one, takes no extra space.
  int64_t store(const Tensor& tensor);
  void read(const TakeBytes& take) const;
  /// The section as a tensor of bytes. Each weight is let go of as soon as it is copied.
  Tensor gather() &&;

 private:
  struct Stored {
    Tensor tensor;
    int64_t offset = 0;
  };
  int64_t store_content(const Tensor& tensor);

  const WeightBlock* base_;
  std::vector<Stored> distinct_;
  std::map<std::uintptr_t, Stored> by_address_;
  std::multimap<std::uint64_t, size_t> by_hash_;  // Positions in `distinct_`.
  int64_t size_bytes_;
};

/// A view into `section`, a tensor of bytes, that keeps it alive. Throws `kDamagedEngine` if it would not fit.
Tensor weight_at(const Tensor& section, int64_t offset, DType dtype, const Ints& shape);

}  // namespace temper
