#include "import/onnx/operators/quantized_weights.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/packed_weights.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// The constant as a matrix, if it has just that many elements.
std::optional<Tensor> constant_matrix(Value value, int64_t rows, int64_t columns) {
  const std::optional<Tensor> tensor = constant_value(value);
  if (!tensor || tensor->element_count() % rows != 0 || tensor->element_count() / rows != columns) return std::nullopt;
  return tensor->reshaped({rows, columns});
}

/// Rows of codes in ONNX Runtime's form: `bits` each, lowest first, padded to whole blocks.
struct BitPackedRows {
  int bits = 4;
  int64_t rows = 0;
  int64_t k = 0;
  int64_t block_size = 0;

  int64_t blocks() const { return ceil_div(k, block_size); }
  int64_t bytes_for(int64_t fields) const { return ceil_div(fields, int64_t{8 / bits}); }

  std::optional<Tensor> zero_points(Value given) const {
    if (!given) return tensor_of_ints(DType::kU8, {}, {int64_t{1} << (bits - 1)});
    if (is_float(given.dtype())) return constant_matrix(given, rows, blocks());
    const std::optional<Tensor> bytes = constant_matrix(given, rows, bytes_for(blocks()));
    if (!bytes || bytes->dtype() != DType::kU8) return std::nullopt;
    return unpack_bit_fields(*bytes, bits, blocks());
  }

  /// `order` is empty, or has the place along K of each weight of the result.
  std::optional<PackedMatrix> pack(Value given_codes, Value given_scales, Value given_zeros, const Ints& order) const {
    if ((bits != 2 && bits != 4 && bits != 8) || block_size % WeightFormat::kGroupMultiple != 0) return std::nullopt;
    const std::optional<Tensor> bytes =
        constant_matrix(given_codes, rows, bytes_for(checked_mul(blocks(), block_size)));
    if (!bytes || bytes->dtype() != DType::kU8 || !is_weight_float(given_scales.dtype())) return std::nullopt;
    const std::optional<Tensor> scales = constant_matrix(given_scales, rows, blocks());
    const std::optional<Tensor> zeros = zero_points(given_zeros);
    if (!scales || !zeros) return std::nullopt;
    if (bits != 2 && order.empty()) {
      const WeightFormat format{bits == 8 ? DType::kU8 : DType::kU4, block_size, k};
      return PackedMatrix{format, *bytes, *scales, given_zeros ? zeros : std::nullopt}.in_smallest_types();
    }
    const Tensor codes = unpack_bit_fields(*bytes, bits, k);
    for (int64_t row = 0; row < rows && !order.empty(); ++row) {
      const std::span<std::uint8_t> line = codes.elements<std::uint8_t>().subspan(row * k, k);
      const std::vector<std::uint8_t> before(line.begin(), line.end());
      std::ranges::transform(order, line.begin(), [&](int64_t place) { return before[place]; });
    }
    return pack_matrix(codes, *scales, *zeros, block_size);
  }
};

/// GPTQ gives each place along K a group. This order of the places makes the groups contiguous, and is empty if they
/// are already. There is none unless all groups are full but the last.
std::optional<Ints> order_by_group(Value group_indices, int64_t k, int64_t block_size) {
  const std::optional<Tensor> indices = constant_matrix(group_indices, 1, k);
  if (!indices || !is_integer(indices->dtype())) return std::nullopt;
  const Ints groups = to_ints(*indices);
  Ints order(k);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t place) { return groups[place]; });
  for (int64_t i = 0; i < k; ++i)
    if (groups[order[i]] != i / block_size) return std::nullopt;
  return std::ranges::is_sorted(order) ? Ints() : order;
}

Tensor transposed_matrix(const Tensor& tensor) {
  return tensor.rank() == 2 ? tensor.permuted(std::array{1, 0}).dense() : tensor;
}

}  // namespace

std::optional<MatMulOperands> packed_n_bits_operands(Builder& b, const Call& node) {
  constexpr int64_t kByteAccuracyLevel = 4;
  const bool may_quantize_activations = node.integer("accuracy_level", 0) == kByteAccuracyLevel;
  const BitPackedRows stored{static_cast<int>(std::clamp<int64_t>(node.integer("bits", 4), 0, 9)), node.positive("N"),
                             node.positive("K"), node.positive("block_size")};
  const Value x = node.input(0);
  const std::optional<Ints> order =
      node.has_input(4) ? order_by_group(node.input(4), stored.k, stored.block_size) : Ints();
  if (!order || x.rank() == 0) return std::nullopt;
  std::optional<PackedMatrix> matrix = stored.pack(node.input(1), node.input(2), node.optional_input(3), *order);
  if (!matrix) return std::nullopt;
  matrix->format.may_quantize_activations = may_quantize_activations;
  b.require_equal(x.shape().back(), stored.k, "the input has {} columns, but K is {}");
  return MatMulOperands{order->empty() ? x : b.take(x, b.ints(*order), x.rank() - 1),
                        matrix->add_to(b, node.input(2).dtype())};
}

Value packed_block_weights(Builder& b, Value codes, Value scale, Value zero_point, int axis, int64_t block_size) {
  if (codes.rank() != 2 || codes.constant() == nullptr || !is_weight_float(scale.dtype()) ||
      zero_point.dtype() != codes.dtype())
    return {};
  const int64_t k = codes.dim(axis).value();
  Ints expected = codes.constant()->shape();
  expected[axis] = ceil_div(k, block_size);
  std::vector<Tensor> operands = {*codes.constant()};
  for (const Value parameter : {scale, zero_point}) {
    const std::optional<Tensor> tensor = constant_value(parameter);
    if (!tensor || (tensor->rank() != 0 && tensor->shape() != expected)) return {};
    operands.push_back(*tensor);
  }
  if (axis == 0) std::ranges::transform(operands, operands.begin(), transposed_matrix);
  const std::optional<PackedMatrix> matrix = pack_matrix(operands[0], operands[1], operands[2], block_size);
  return matrix ? b.move_axis(matrix->add_to(b, scale.dtype()), 1, axis) : Value();
}

Value packed_gather_table(Builder& b, const Call& node) {
  const Value codes = node.input(0);
  const int64_t block_size = node.integer("block_size", 128);
  if (codes.rank() != 2 || codes.constant() == nullptr || codes.constant()->element_count() == 0 || block_size <= 0 ||
      resolve_axis(node.integer("gather_axis", 0), 2) != 0 || resolve_axis(node.integer("quantize_axis", 1), 2) != 1)
    return {};
  if (codes.dtype() != DType::kU8) {
    const Value zeros = node.has_input(3) ? node.input(3) : b.scalar(0, codes.dtype());
    return packed_block_weights(b, codes, node.input(2), zeros, 1, block_size);
  }
  const int bits = static_cast<int>(std::min<int64_t>(node.positive("bits", 4), 9));
  const BitPackedRows stored{bits, codes.dim(0).value(), codes.dim(1).value() * (8 / bits), block_size};
  const std::optional<PackedMatrix> matrix = stored.pack(codes, node.input(2), node.optional_input(3), {});
  return matrix ? matrix->add_to(b, node.input(2).dtype()) : Value();
}

}  // namespace temper::onnx
