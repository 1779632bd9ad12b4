#include "temper/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "support/host_memory.h"
#include "support/tensors.h"

namespace temper {
namespace {

int64_t count_elements(DType dtype, const Ints& shape) {
  for (const int64_t size : shape)
    if (size < 0) fail(Code::kInvalidArgument, "the shape {} has a negative size", bracketed(shape));
  const int64_t count = checked_product(shape);
  checked_mul(count, dtype_size_bytes(dtype));
  return count;
}

bool are_dense(const Ints& shape, const Ints& strides) {
  int64_t expected = 1;
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

template <size_t kSizeBytes>
void gather_row(char* to, const char* from, int64_t count, int64_t stride_elements) {
  constexpr auto kSize = static_cast<int64_t>(kSizeBytes);
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * stride_elements * kSize, kSizeBytes);
}

/// Neighbouring rows of the result, which are neighbouring columns of the source. A square at a time stays in L1.
template <size_t kSizeBytes>
void transpose_rows(char* to, const char* from, int64_t rows, int64_t length, int64_t stride_elements) {
  constexpr auto kSize = static_cast<int64_t>(kSizeBytes);
  constexpr int64_t kSide = 64;
  std::array<char, kSide * kSide * kSize> square;
  for (int64_t first_row = 0; first_row < rows; first_row += kSide) {
    const int64_t height = std::min(kSide, rows - first_row);
    for (int64_t first = 0; first < length; first += kSide) {
      const int64_t width = std::min(kSide, length - first);
      for (int64_t i = 0; i < width; ++i)
        std::memcpy(&square[i * kSide * kSize], from + ((first + i) * stride_elements + first_row) * kSize,
                    height * kSize);
      for (int64_t row = 0; row < height; ++row)
        gather_row<kSizeBytes>(to + ((first_row + row) * length + first) * kSize, &square[row * kSize], width, kSide);
    }
  }
}

}  // namespace

Tensor Tensor::empty(DType dtype, Sizes shape) {
  const std::shared_ptr<void> memory = allocate_host(count_elements(dtype, shape) * dtype_size_bytes(dtype));
  return view(dtype, std::move(shape), memory.get(), {}, {}, memory);
}

Tensor Tensor::zeros(DType dtype, Sizes shape) {
  Tensor result = empty(dtype, std::move(shape));
  std::memset(result.data(), 0, result.size_bytes());
  return result;
}

Tensor Tensor::copy_of(DType dtype, Sizes shape, const void* data) {
  Tensor result = empty(dtype, std::move(shape));
  if (result.element_count() == 0) return result;
  if (data == nullptr) fail(Code::kInvalidArgument, "a tensor of shape {} has no data", bracketed(result.shape()));
  std::memcpy(result.data(), data, result.size_bytes());
  return result;
}

Tensor Tensor::view(DType dtype, Sizes shape, void* data, Location location, Sizes strides_elements,
                    std::shared_ptr<const void> owner) {
  Tensor result;
  result.element_count_ = count_elements(dtype, shape);
  if (!strides_elements.empty() && strides_elements.size() != shape.size())
    fail(Code::kInvalidArgument, "the shape {} cannot have strides {}", bracketed(shape), bracketed(strides_elements));
  if (data == nullptr && result.element_count_ != 0)
    fail(Code::kInvalidArgument, "a tensor of shape {} has no data", bracketed(shape));
  if (!strides_elements.empty() && result.element_count_ != 0 && !are_dense(shape, strides_elements))
    result.strides_ = std::move(strides_elements);
  result.dtype_ = dtype;
  result.location_ = location;
  result.shape_ = std::move(shape);
  result.data_ = data;
  result.owner_ = std::move(owner);
  return result;
}

Tensor::Sizes Tensor::strides_elements() const { return is_dense() ? dense_strides(shape_) : strides_; }

Tensor Tensor::reshaped(Sizes shape) const {
  if (!is_dense()) fail(Code::kInvalidArgument, "only a dense tensor can be reshaped");
  if (count_elements(dtype_, shape) != element_count_)
    fail(Code::kInvalidArgument, "a tensor of shape {} cannot be reshaped to {}", bracketed(shape_), bracketed(shape));
  return view(dtype_, std::move(shape), data_, location_, {}, owner_);
}

Tensor Tensor::permuted(std::span<const int> order) const {
  const Sizes old_strides = strides_elements();
  Sizes shape;
  Sizes strides;
  for (const int axis : order) {
    if (count_of(order) != rank() || axis < 0 || axis >= rank() || std::count(order.begin(), order.end(), axis) != 1)
      break;
    shape.push_back(shape_[axis]);
    strides.push_back(old_strides[axis]);
  }
  if (count_of(shape) != rank() || count_of(order) != rank())
    fail(Code::kInvalidArgument, "{} is not an order of {} axes", bracketed(order), rank());
  return view(dtype_, std::move(shape), data_, location_, std::move(strides), owner_);
}

Tensor Tensor::dense() const {
  if (is_dense()) return *this;
  if (!location_.is_host())
    fail(Code::kInvalidArgument, "a GPU tensor of shape {} has strides {}, but must be dense", bracketed(shape_),
         bracketed(strides_));

  Tensor result = empty(dtype_, shape_);
  const int64_t size = dtype_size_bytes(dtype_);
  if (constexpr int64_t kLeastRows = 16; rank() == 2 && strides_[0] == 1 && shape_[0] >= kLeastRows) {
    const auto transpose = size == 1   ? transpose_rows<1>
                           : size == 2 ? transpose_rows<2>
                           : size == 4 ? transpose_rows<4>
                                       : transpose_rows<8>;
    transpose(static_cast<char*>(result.data_), static_cast<const char*>(data_), shape_[0], shape_[1], strides_[1]);
    return result;
  }
  const auto copy_row = size == 1   ? gather_row<1>
                        : size == 2 ? gather_row<2>
                        : size == 4 ? gather_row<4>
                                    : gather_row<8>;
  // Inner axes without gaps between them, such as an image's columns and channels, are one row.
  int outer = rank() - 1;
  int64_t length = shape_.back();
  while (outer > 0 && strides_[outer - 1] == length * strides_.back()) length *= shape_[--outer];
  Ints position(outer, 0);
  int64_t offset = 0;
  for (int64_t done = 0; done < element_count_; done += length) {
    char* const to = static_cast<char*>(result.data_) + done * size;
    const char* const from = static_cast<const char*>(data_) + offset * size;
    if (strides_.back() == 1) {
      std::memcpy(to, from, length * size);
    } else {
      copy_row(to, from, length, strides_.back());
    }
    for (int axis = outer - 1; axis >= 0; --axis) {
      offset += strides_[axis];
      if (++position[axis] < shape_[axis]) break;
      offset -= strides_[axis] * shape_[axis];
      position[axis] = 0;
    }
  }
  return result;
}

void Tensor::require_dense_host(std::size_t element_size_bytes) const {
  if (!location_.is_host() || !is_dense())
    fail(Code::kInvalidArgument, "only the elements of a dense tensor on the host can be read directly");
  if (static_cast<int64_t>(element_size_bytes) != dtype_size_bytes(dtype_))
    fail(Code::kInvalidArgument, "{} elements cannot be read as a type of {} bytes", dtype_, element_size_bytes);
}

}  // namespace temper
