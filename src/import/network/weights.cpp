#include "import/network/weights.h"

#include <algorithm>

#include "import/onnx/element_code.h"
#include "support/hash.h"

namespace temper {
namespace {

// A fingerprint covers this many evenly spaced pieces. A weight that is no larger than those together is copied
// instead.
constexpr int64_t kSampledPieces = 64;
constexpr int64_t kPieceBytes = 64;

bool is_small(const Tensor& tensor) { return tensor.size_bytes() <= kSampledPieces * kPieceBytes; }

std::uint64_t fingerprint_of(const Tensor& tensor) {
  if (is_small(tensor)) return 0;
  const int64_t last_start = tensor.size_bytes() - kPieceBytes;
  std::uint64_t hash = 0;
  for (int64_t piece = 0; piece < kSampledPieces; ++piece) {
    const int64_t start = last_start * piece / (kSampledPieces - 1);
    hash = hash_bytes(static_cast<const char*>(tensor.data()) + start, kPieceBytes, hash);
  }
  return hash;
}

bool has_spare_bits(DType dtype) { return dtype == DType::kBool || bit_width(dtype) < 8; }

std::uint8_t highest_code(DType dtype) { return dtype == DType::kBool ? 1 : (1U << bit_width(dtype)) - 1; }

bool is_usable_in_place(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!tensor.location().is_host() || !tensor.is_dense()) return false;
  if (reinterpret_cast<std::uintptr_t>(tensor.data()) % dtype_size_bytes(dtype) != 0) return false;
  return !has_spare_bits(dtype) ||
         std::ranges::all_of(tensor.elements<std::uint8_t>(),
                             [highest = highest_code(dtype)](std::uint8_t code) { return code <= highest; });
}

onnx::StoredTensor shared_or_copied(const Tensor& value, NetworkWeight::BareView bare_view) {
  const bool stays_alive = value.owner() != nullptr || bare_view == NetworkWeight::BareView::kBorrow;
  if (is_small(value) || !stays_alive || !is_usable_in_place(value)) return stored_copy(value);
  return {onnx::element_code(value.dtype()), value};
}

}  // namespace

NetworkWeight::NetworkWeight(const Tensor& value, BareView bare_view)
    : stored_(shared_or_copied(value, bare_view)), fingerprint_(fingerprint_of(stored_.tensor)) {}

bool NetworkWeight::has_changed() const { return fingerprint_of(stored_.tensor) != fingerprint_; }

onnx::StoredTensor stored_copy(const Tensor& value) {
  if (!value.location().is_host()) fail(Code::kInvalidArgument, "a weight must be on the host");
  const DType dtype = value.dtype();
  const Tensor copy = value.is_dense() ? Tensor::copy_of(dtype, value.shape(), value.data()) : value.dense();
  if (has_spare_bits(dtype)) {
    const std::uint8_t mask = highest_code(dtype);
    for (std::uint8_t& code : copy.elements<std::uint8_t>()) code = dtype == DType::kBool ? code != 0 : code & mask;
  }
  return {onnx::element_code(dtype), copy};
}

}  // namespace temper
