// How ONNX stores tensors: element type codes, packed narrow types, and data in files beside the model.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "support/integers.h"
#include "temper/tensor.h"

namespace temper::onnx {

inline constexpr int kStringCode = 8;

/// Nothing for strings, complex numbers and unknown codes.
std::optional<DType> find_dtype(int64_t element_code);
/// Throws where `find_dtype` gives nothing.
DType dtype_of(int64_t element_code);

/// A tensor whose type may be one that we lack. That is an error only once it is used.
struct StoredTensor {
  int element_code = 0;
  Tensor tensor;  ///< For strings, as `tensor_from_strings` gives it.

  const Tensor& get() const;
};

/// Types narrower than a byte are packed, the first element in the lowest bits.
int64_t stored_size_bytes(DType dtype, const Ints& shape);
/// Takes over `bytes`, without a copy if the type is not packed.
Tensor tensor_from_bytes(DType dtype, const Ints& shape, std::string bytes);
/// A u8 tensor with one more axis, for the bytes of each string, padded with zeros.
Tensor tensor_from_strings(Ints shape, const std::vector<std::string>& strings);
/// `indices` are flat, [count], or coordinates, [count, rank].
Tensor tensor_from_sparse(const Tensor& values, const Tensor& indices, const Ints& shape);

/// Finds and reads external data. A model cannot name a file outside its own folder.
class ExternalData {
 public:
  /// `weights`, a file or a folder, stands in for the files or the folder that the model names.
  ExternalData(std::optional<std::filesystem::path> model, std::optional<std::filesystem::path> weights)
      : model_(std::move(model)), weights_(std::move(weights)) {}

  /// `entries` has a location, and may have an offset and a length.
  Tensor read(DType dtype, const Ints& shape, const std::map<std::string, std::string>& entries) const;

 private:
  std::filesystem::path locate(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::optional<std::filesystem::path> weights_;
};

}  // namespace temper::onnx
