#include "ir/packed_weights.h"

#include <algorithm>
#include <cmath>

#include "ir/reference/evaluate.h"
#include "support/tensors.h"

namespace temper {
namespace {

bool are_finite(const Tensor& floats) {
  return std::ranges::all_of(floats.elements<const float>(), [](float x) { return std::isfinite(x); });
}

bool has_nan_code(const Tensor& e4m3) {
  return std::ranges::any_of(e4m3.elements<const std::uint8_t>(), [](int code) { return (code & 0x7f) == 0x7f; });
}

Tensor narrowed_if_exact(const Tensor& floats, DType narrow) {
  const Tensor narrowed = convert(floats, narrow);
  return identical(convert(narrowed, DType::kF32), floats) ? narrowed : floats;
}

/// A scalar or a matrix, broadcast to f32[rows, groups], plus `shift`.
std::optional<Tensor> for_each_group(const Tensor& given, int64_t rows, int64_t groups, float shift) {
  const Ints shape = given.element_count() == 1 ? Ints{1, 1} : given.shape();
  if (shape.size() != 2 || (shape[0] != 1 && shape[0] != rows) || (shape[1] != 1 && shape[1] != groups))
    return std::nullopt;
  const Tensor floats = convert(given, DType::kF32);
  const float* from = floats.elements<const float>().data();
  const Tensor result = Tensor::empty(DType::kF32, {rows, groups});
  float* to = result.elements<float>().data();
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t group = 0; group < groups; ++group)
      *to++ = from[(shape[0] == 1 ? 0 : row * shape[1]) + (shape[1] == 1 ? 0 : group)] + shift;
  return result;
}

std::optional<DType> stored_code_type(DType given) {
  if (given == DType::kF4E2M1 || given == DType::kF8E4M3FN) return given;
  if (!is_integer(given) || bit_width(given) > 8) return std::nullopt;
  return bit_width(given) == 8 ? DType::kU8 : DType::kU4;
}

/// Signed codes move up by the default zero point.
Tensor pack_codes(const Tensor& codes, const WeightFormat& format) {
  const int mask = (1 << bit_width(codes.dtype())) - 1;
  const int sign = is_signed_integer(codes.dtype()) ? (mask + 1) / 2 : 0;
  const int shift = sign != 0 ? format.default_zero_point() - sign : 0;
  const auto stored = [=](int code) { return static_cast<std::uint8_t>(((code & mask) ^ sign) + shift); };
  const int64_t k = format.k;
  const Tensor packed = Tensor::zeros(format.storage_type(), {codes.shape()[0], format.row_bytes()});
  for (int64_t row = 0; row < codes.shape()[0]; ++row) {
    const std::uint8_t* from = codes.elements<const std::uint8_t>().data() + row * k;
    std::uint8_t* to = packed.elements<std::uint8_t>().data() + row * format.row_bytes();
    if (bit_width(format.code_type) == 8) {
      std::transform(from, from + k, to, stored);
      continue;
    }
    for (int64_t i = 0; i < k / 2; ++i) to[i] = stored(from[2 * i]) | stored(from[2 * i + 1]) << 4;
    if (k % 2 != 0) to[k / 2] = stored(from[k - 1]);
  }
  return packed;
}

std::optional<Tensor> evaluate_chain(Value value, int depth) {
  if (const Tensor* constant = value.constant()) return *constant;
  const Node* node = value.producer();
  if (node == nullptr || depth == 0 || !static_sizes(value.shape())) return std::nullopt;
  const auto* map = node->op.as<Map>();
  if (!node->op.is<Reshape>() && !node->op.is<Dequantize>() && (map == nullptr || map->op != ScalarOp::kCast))
    return std::nullopt;
  Tensors inputs;
  for (int i = 0; i < count_of(node->inputs); ++i) {
    const std::optional<Tensor> input = evaluate_chain(value.operand(i), depth - 1);
    if (!input) return std::nullopt;
    inputs.push_back(*input);
  }
  Bindings none;
  return evaluate_op(node->op, inputs, {value.type()}, none).front();
}

}  // namespace

std::optional<PackedMatrix> PackedMatrix::in_smallest_types() const {
  if (codes.element_count() == 0 || format.group_size % WeightFormat::kGroupMultiple != 0 ||
      (format.code_type == DType::kF8E4M3FN && has_nan_code(codes)))
    return std::nullopt;
  const Tensor wide_scales = convert(scales, DType::kF32);
  if (!are_finite(wide_scales)) return std::nullopt;
  PackedMatrix result{format, codes, narrowed_if_exact(wide_scales, DType::kF16)};
  if (!zero_points) return result;
  const Tensor wide_zeros = convert(*zero_points, DType::kF32);
  const auto is_default = [usual = static_cast<float>(format.default_zero_point())](float z) { return z == usual; };
  if (std::ranges::all_of(wide_zeros.elements<const float>(), is_default)) return result;
  if (is_float(format.code_type) || !are_finite(wide_zeros)) return std::nullopt;
  result.zero_points = narrowed_if_exact(wide_zeros, format.code_type);
  if (result.zero_points->dtype() == DType::kU4) result.zero_points = convert(*result.zero_points, DType::kU8);
  return result;
}

Value PackedMatrix::add_to(Builder& b, DType dtype) const {
  Values operands = {b.constant(codes), b.constant(scales)};
  if (zero_points) operands.push_back(b.constant(*zero_points));
  return b.add(DequantizeWeights{format, dtype}, operands);
}

std::optional<PackedMatrix> pack_matrix(const Tensor& codes, const Tensor& scales, const Tensor& zero_points,
                                        int64_t group_size) {
  constexpr int64_t kWholeRowMultiple = 32;
  const std::optional<DType> code_type = stored_code_type(codes.dtype());
  if (!code_type || codes.rank() != 2 || codes.element_count() == 0) return std::nullopt;
  const int64_t rows = codes.shape()[0];
  const int64_t k = codes.shape()[1];
  const WeightFormat format{*code_type, group_size >= k ? round_up(k, kWholeRowMultiple) : group_size, k};
  if (format.group_size % WeightFormat::kGroupMultiple != 0) return std::nullopt;
  const int shift = is_signed_integer(codes.dtype()) ? format.default_zero_point() : 0;
  const std::optional<Tensor> all_scales = for_each_group(scales, rows, format.groups(), 0);
  const std::optional<Tensor> all_zeros = for_each_group(zero_points, rows, format.groups(), static_cast<float>(shift));
  if (!all_scales || !all_zeros) return std::nullopt;
  return PackedMatrix{format, pack_codes(codes, format), *all_scales, all_zeros}.in_smallest_types();
}

Tensor unpack_bit_fields(const Tensor& bytes, int bits, int64_t count) {
  const int64_t rows = bytes.shape()[0];
  TEMPER_CHECK(count <= bytes.shape()[1] * (8 / bits));
  const Tensor fields = Tensor::empty(bits == 8 ? DType::kU8 : DType::kU4, {rows, count});
  std::uint8_t* to = fields.elements<std::uint8_t>().data();
  for (int64_t row = 0; row < rows; ++row) {
    const std::uint8_t* from = bytes.elements<const std::uint8_t>().data() + row * bytes.shape()[1];
    for (int64_t bit = 0; bit < count * bits; bit += bits) *to++ = from[bit >> 3] >> (bit & 7) & ((1 << bits) - 1);
  }
  return fields;
}

std::optional<Tensor> constant_value(Value value) {
  constexpr int kLongestChain = 4;
  return evaluate_chain(value, kLongestChain);
}

}  // namespace temper
