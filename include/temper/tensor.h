// Element types, and the handle through which tensors cross the API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "temper/export.h"

namespace temper {

/// Types narrower than a byte take one byte an element, with the value in the low bits and zeros above it.
enum class DType : std::uint8_t {
  kF32,
  kF16,
  kBF16,
  kF64,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kBool,
  kF8E4M3FN,
  kF8E4M3FNUZ,
  kF8E5M2,
  kF8E5M2FNUZ,
  kF8E8M0,
  kF4E2M1,
  kI4,
  kU4,
  kI2,
  kU2,
};

/// The short name, such as "f32", "i64" or "bool".
TEMPER_API std::string_view dtype_name(DType dtype);
TEMPER_API std::int64_t dtype_size_bytes(DType dtype);

/// Where a tensor's elements are.
struct Location {
  enum class Kind : std::uint8_t { kHost, kCuda };
  Kind kind = Kind::kHost;
  int index = 0;  ///< The GPU's ordinal.

  bool is_host() const { return kind == Kind::kHost; }
  bool operator==(const Location&) const = default;
};

/// A typed, shaped view of memory that may share in owning it. Copies refer to the same elements.
class TEMPER_API Tensor {
 public:
  using Sizes = std::vector<std::int64_t>;

  /// An f32 tensor of shape [0].
  Tensor() = default;

  /// Dense host memory that is not initialised. Throws when the size is absurd or cannot be had.
  static Tensor empty(DType dtype, Sizes shape);
  static Tensor zeros(DType dtype, Sizes shape);
  /// A dense host copy of `data`.
  static Tensor copy_of(DType dtype, Sizes shape, const void* data);
  /// Refers to `data` without copying. No strides means dense and row-major. `owner` lives as long as any copy.
  static Tensor view(DType dtype, Sizes shape, void* data, Location location = {}, Sizes strides_elements = {},
                     std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  Location location() const { return location_; }
  std::int64_t element_count() const { return element_count_; }
  std::int64_t size_bytes() const { return element_count_ * dtype_size_bytes(dtype_); }
  bool is_dense() const { return strides_.empty(); }
  Sizes strides_elements() const;
  void* data() const { return data_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// Whether both see the same memory in the same way.
  bool is_same_view(const Tensor& other) const {
    return data_ == other.data_ && dtype_ == other.dtype_ && location_ == other.location_ && shape_ == other.shape_ &&
           strides_ == other.strides_;
  }

  /// The elements of a dense host tensor. `T` must have the size of an element.
  template <class T>
  std::span<T> elements() const {
    require_dense_host(sizeof(T));
    return {static_cast<T*>(data_), static_cast<std::size_t>(element_count_)};
  }

  /// The same elements of a dense tensor under another shape.
  Tensor reshaped(Sizes shape) const;
  /// A view whose axis `i` is this tensor's axis `order[i]`.
  Tensor permuted(std::span<const int> order) const;
  /// This tensor if it is dense, or else a dense copy, which only a host tensor can give.
  Tensor dense() const;

 private:
  void require_dense_host(std::size_t element_size_bytes) const;

  DType dtype_ = DType::kF32;
  Location location_;
  Sizes shape_{0};
  Sizes strides_;  // Empty exactly when dense.
  std::int64_t element_count_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace temper
