#include "backends/cpu/gemm/quads.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "backends/cpu/gemm/gemm_kernel.h"

namespace temper::cpu {
namespace {

constexpr int64_t kLaneBytes = sizeof(float);

bool regroup(View& view) {
  const int64_t group = kLaneBytes / dtype_size_bytes(view.dtype);
  const auto divide = [&](Dim& dim) { return provably(divisible(std::exchange(dim, floor_div(dim, group)), group)); };
  bool is_whole = view.strides.back() == 1 && divide(view.shape.back()) && divide(view.offset);
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis)
    is_whole &= divide(view.strides[axis]) || view.shape[axis] == 1;
  view.dtype = DType::kF32;
  return is_whole;
}

std::optional<Problem> in_lanes(Problem problem) {
  auto* matmul = std::get_if<MatMulProblem>(&problem.form);
  auto* conv = std::get_if<ConvProblem>(&problem.form);
  View& w = matmul != nullptr ? matmul->w : conv->w;
  if (!regroup(matmul != nullptr ? matmul->x : conv->x) || !regroup(w)) return std::nullopt;
  if (is_fixed_constant(problem, w)) {
    const Tensor given = *problem.constants[w.input];
    if (given.size_bytes() % kLaneBytes != 0 || reinterpret_cast<std::uintptr_t>(given.data()) % kLaneBytes != 0)
      return std::nullopt;
    problem.constants[w.input] =
        Tensor::view(DType::kF32, {given.size_bytes() / kLaneBytes}, given.data(), {}, {}, given.owner());
  }
  return problem;
}

}  // namespace

std::optional<Problem> in_quads(const Problem& problem) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  if (x.dtype != DType::kU8 || w.dtype != DType::kI8 || !is_fixed_constant(problem, w)) return std::nullopt;
  return in_lanes(problem);
}

std::optional<Problem> in_bf16_pairs(const Problem& problem) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  return x.dtype == DType::kBF16 && w.dtype == DType::kBF16 ? in_lanes(problem) : std::nullopt;
}

bool has_bounded_pairs(const Tensor& weights) {
  constexpr int kLargestSum = std::numeric_limits<int16_t>::max() / std::numeric_limits<uint8_t>::max();
  const auto* bytes = static_cast<const int8_t*>(weights.data());
  const int64_t pairs = weights.size_bytes() / 2;
  int16_t largest = 0;
  for (int64_t i = 0; i < pairs; ++i)
    largest = std::max(largest, static_cast<int16_t>(std::abs(bytes[2 * i] + bytes[2 * i + 1])));
  return largest <= kLargestSum;
}

}  // namespace temper::cpu
