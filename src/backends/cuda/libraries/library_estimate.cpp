#include "backends/cuda/libraries/library_estimate.h"

#include <algorithm>

namespace temper::cuda {
namespace {

// The shares of a peak that the libraries reach on large problems. The first two are from an H200, where an SM does 4.5
// TFLOP/s in f16 and 0.315 in f32. The third is assumed: a little over what our own kernel gets from mma.sync.
constexpr double kTensorShare = 0.62767540;
constexpr double kFmaShare = 0.70299645;
constexpr double kWarpMmaShare = 0.85;

double library_flops_per_cycle(const Problem& problem, DType dtype, const GpuInfo& gpu, bool allow_tf32) {
  const double fma = kFmaShare * gpu.rates.fma;
  const double tensor = std::max(kTensorShare * gpu.rates.tensor, kWarpMmaShare * gpu.rates.warp_mma);
  const bool is_f32 = dtype == DType::kF32;
  const double dense = !gpu.has_tensor_cores_for(dtype) || (is_f32 && !allow_tf32) ? fma : (is_f32 ? 0.4 : 1) * tensor;
  const auto* conv = problem.as<ConvProblem>();
  if (conv == nullptr) return dense;
  const auto channels = static_cast<double>(conv->w.shape.back().constant().value_or(16));
  if (conv->groups > 1) return fma * (channels == 1 ? 1 : 10) / 14;
  return std::max(dense * std::min(1.0, channels / 16), fma);
}

}  // namespace

double library_estimate_us(const Problem& problem, DType dtype, const GpuInfo& gpu, const TacticContext& context) {
  constexpr double kStartUs = 4;
  const double flops_per_us =
      gpu.sm_count * gpu.cycles_per_us() * library_flops_per_cycle(problem, dtype, gpu, context.allow_tf32);
  return kStartUs + std::max(static_cast<double>(problem.flops().evaluate(context.typical)) / flops_per_us,
                             static_cast<double>(problem.traffic_bytes().evaluate(context.typical)) /
                                 (0.7 * gpu.memory_bytes_per_us));
}

}  // namespace temper::cuda
