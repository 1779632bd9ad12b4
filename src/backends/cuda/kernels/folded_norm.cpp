#include "backends/cuda/kernels/folded_norm.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cuda/codegen/body.h"
#include "backends/cuda/kernels/packing.h"
#include "loop/epilogue_reader.h"
#include "support/tensors.h"

namespace temper::cuda {
namespace {

class RowNormReader : loop::EpilogueReader {
 public:
  RowNormReader(const Problem& step, DType dtype)
      : EpilogueReader(step.program.value()), step_(step), program_(step.program.value()), dtype_(dtype) {}

  std::optional<RowNorm> read() {
    if (program_.parallel.size() != 1 || program_.reduced.size() != 1 || program_.stores.size() != 1 ||
        !program_.reduced[0].extent.is_constant() || program_.outputs[0].dtype != dtype_)
      return std::nullopt;
    norm_.channels = program_.reduced[0].extent.value();
    if (program_.stores[0].index != element()) return std::nullopt;
    loop::Register value = unrounded(program_.stores[0].value);
    norm_.shifts = peel_vector(ScalarOp::kAdd, value);
    norm_.gains = peel_vector(ScalarOp::kMul, value);
    const loop::Instruction* scaled = as_map(value, ScalarOp::kMul);
    if (scaled == nullptr || !is_inverse_root_of(scaled->operands[1], scaled->operands[0])) return std::nullopt;
    value = scaled->operands[0];
    if (const loop::Instruction* deviation = as_map(value, ScalarOp::kSub)) {
      value = deviation->operands[0];
      if (mean_of(deviation->operands[1]) != value) return std::nullopt;
      norm_.centres = true;
    }
    if (const std::optional<loop::Register> unchecked = checked_for_infinity(program_, program_.code[value])) {
      norm_.check = program_.code[value];
      value = *unchecked;
    }
    const loop::Instruction& load = program_.code[value];
    if (!is_load_of(load, element()) || program_.inputs[load.buffer].dtype != dtype_) return std::nullopt;
    norm_.x = load.buffer;
    return norm_;
  }

 private:
  Dim element() const { return program_.parallel[0].variable * norm_.channels + program_.reduced[0].variable; }

  static bool is_load_of(const loop::Instruction& load, const Dim& index) {
    return is_direct_load(load) && load.guards.empty() && load.index == index;
  }

  /// What is folded is never rounded, and so cannot overflow.
  loop::Register unrounded(loop::Register value) const {
    for (;; value = program_.code[value].operands[0]) {
      const loop::Instruction& instruction = program_.code[value];
      const bool is_rounding = instruction.kind == loop::Instruction::Kind::kNarrow && instruction.narrow == dtype_;
      if (!is_rounding && !(loop::is_check(instruction) && is_overflow_check(instruction.op))) return value;
    }
  }

  /// If `value` is `op` of a constant for each channel, steps to the other operand.
  std::optional<int> peel_vector(ScalarOp op, loop::Register& value) const {
    const loop::Instruction* map = as_map(value, op);
    for (int side = 0; map != nullptr && side < 2; ++side) {
      const loop::Instruction& load = program_.code[map->operands[side]];
      if (!is_constant_load(step_, load) || !is_load_of(load, program_.reduced[0].variable)) continue;
      value = unrounded(map->operands[1 - side]);
      return load.buffer;
    }
    return std::nullopt;
  }

  std::optional<loop::Register> mean_of(loop::Register value) const {
    const auto count = static_cast<double>(norm_.channels);
    std::optional<WithConstant> sum = with_constant(value, ScalarOp::kDiv);
    if (!sum || sum->constant != count) sum = with_constant(value, ScalarOp::kMul);
    if (!sum || sum->constant != (as_map(value, ScalarOp::kDiv) != nullptr ? count : 1 / count)) return std::nullopt;
    const loop::Instruction& reduce = program_.code[sum->operand];
    if (reduce.kind != loop::Instruction::Kind::kReduce || reduce.combine != Combine::kSum) return std::nullopt;
    return reduce.operands[0];
  }

  bool is_inverse_root_of(loop::Register scale, loop::Register x) {
    const loop::Instruction* root = as_map(scale, ScalarOp::kRsqrt);
    const auto shifted = root != nullptr ? with_constant(root->operands[0], ScalarOp::kAdd) : std::nullopt;
    const auto term = shifted ? mean_of(shifted->operand) : std::nullopt;
    const loop::Instruction* square = term ? as_map(*term, ScalarOp::kMul) : nullptr;
    if (square == nullptr || square->operands != std::vector{x, x}) return false;
    norm_.epsilon = shifted.value().constant;
    return norm_.epsilon > 0 && std::isfinite(norm_.epsilon);
  }

  const Problem& step_;
  const loop::Program& program_;
  DType dtype_;
  RowNorm norm_;
};

/// The value of each bit pattern of a 16-bit float.
std::vector<float> make_float_table(DType dtype) {
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::vector<float> values(patterns.size());
  for (int i = 0; i < count_of(values); ++i) values[i] = static_cast<float>(load_as_double(dtype, patterns.data(), i));
  return values;
}

/// Moves a few elements by one unit in their last place, so that a large mean in the activations cancels.
void cancel_rounding(std::span<std::uint16_t> row, const std::vector<float>& values) {
  double sum = 0;
  for (const std::uint16_t bits : row) sum += values[bits];
  for (std::uint16_t& bits : row) {
    if ((bits & 0x7fff) == 0) continue;
    const auto moved = static_cast<std::uint16_t>((values[bits] > 0) == (sum > 0) ? bits - 1 : bits + 1);
    const double new_sum = sum + (values[moved] - values[bits]);
    if (!(std::abs(new_sum) < std::abs(sum))) continue;
    bits = moved;
    sum = new_sum;
  }
}

}  // namespace

std::optional<RowNorm> find_row_norm(const Problem& step, DType dtype) { return RowNormReader(step, dtype).read(); }

FoldedWeights fold_norm(const Problem& step, const RowNorm& norm, const Gemm& gemm) {
  constexpr int kLargestExponent = 12;
  static const std::vector<float> kF16Values = make_float_table(DType::kF16);
  static const std::vector<float> kBf16Values = make_float_table(DType::kBF16);
  const std::vector<float>& values = gemm.mma.b == DType::kF16 ? kF16Values : kBf16Values;
  const int64_t k = gemm.channels;
  const auto vector_of = [&](std::optional<int> input, double otherwise) {
    return input ? to_doubles(step.constants[*input].value()) : std::vector<double>(k, otherwise);
  };
  const std::vector<double> gains = vector_of(norm.gains, 1);
  const std::vector<double> shifts = vector_of(norm.shifts, 0);

  FoldedWeights folded{Tensor::empty(gemm.mma.b, {gemm.columns, k}), 0, std::vector<double>(gemm.columns)};
  std::ranges::copy(pack_rows(gemm, 0, gemm.columns, 0, k), static_cast<std::byte*>(folded.weights.data()));
  const std::span all(static_cast<std::uint16_t*>(folded.weights.data()), gemm.columns * k);
  std::vector<double> means(gemm.columns);
  double largest = 0;
  for (int64_t n = 0; n < gemm.columns; ++n) {
    for (int64_t i = 0; i < k; ++i) {
      const double weight = values[all[n * k + i]];
      folded.shifts[n] += weight * shifts[i];
      means[n] += weight * gains[i];
      if (const double size = std::abs(weight * gains[i]); size > largest && std::isfinite(size)) largest = size;
    }
  }
  if (gemm.mma.b == DType::kF16 && largest > 0) folded.exponent = std::ilogb(largest) - kLargestExponent;

  const Tensor wide = Tensor::empty(DType::kF32, {k});
  float* const products = wide.elements<float>().data();
  const double scale = std::ldexp(1, -folded.exponent);
  for (int64_t n = 0; n < gemm.columns; ++n) {
    const std::span row = all.subspan(n * k, k);
    const double mean = norm.centres ? means[n] / static_cast<double>(k) : 0;
    for (int64_t i = 0; i < k; ++i) products[i] = static_cast<float>((values[row[i]] * gains[i] - mean) * scale);
    std::memcpy(row.data(), convert(wide, gemm.mma.b).data(), row.size_bytes());
    if (norm.centres) cancel_rounding(row, values);
  }
  return folded;
}

}  // namespace temper::cuda
