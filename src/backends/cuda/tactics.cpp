#include "backends/cuda/tactics.h"

#include <algorithm>

#include "backends/cuda/kernels/normed_gemm.h"
#include "backends/cuda/kernels/paged_attention.h"
#include "backends/cuda/kernels/quantized_gemm.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/libraries/library_tactics.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {

Tactics make_tactics(const Gpu& gpu) {
  Tactics tactics;
  tactics.push_back(make_loop_tactic(gpu));
  tactics.push_back(make_group_norm_tactic(gpu));
  tactics.push_back(make_primitive_tactic(gpu));
  tactics.push_back(make_cublas_tactic(gpu));
  tactics.push_back(make_cudnn_tactic(gpu));
  tactics.push_back(make_hopper_gemm_tactic(gpu));
  tactics.push_back(make_warp_gemm_tactic(gpu));
  tactics.push_back(make_hopper_gemm_gated_tactic(gpu));
  tactics.push_back(make_warp_gemm_gated_tactic(gpu));
  tactics.push_back(make_norm_between_gemms_tactic(gpu));
  tactics.push_back(make_quantized_gemm_tactic(gpu));
  tactics.push_back(make_gemv_tactic(gpu));
  tactics.push_back(make_paged_attention_tactic(gpu));
  tactics.push_back(make_stem_conv_tactic(gpu));
  tactics.push_back(make_depthwise_conv_tactic(gpu));
  tactics.push_back(make_inverted_bottleneck_tactic(gpu));
  tactics.push_back(make_normed_gemm_tactic(gpu));
  tactics.push_back(make_squeeze_excite_tactic(gpu));
  tactics.push_back(make_chained_gemm_tactic(gpu));
  tactics.push_back(make_gemm_sum_tactic(gpu));
  tactics.push_back(make_pooled_conv_tactic(gpu));
  tactics.push_back(make_flash_attention_tactic(gpu));
  tactics.push_back(make_hopper_attention_tactic(gpu));
  return tactics;
}

bool has_attention_tactic(const Gpu& gpu, const Attention& op, const Types& inputs) {
  return flash_attention_takes(gpu.info(), op, inputs);
}

double floor_us(const GpuInfo& gpu, const Problem& problem, const Bindings& sizes) {
  const auto at_sizes = [&](const Dim& count) { return static_cast<double>(count.evaluate(sizes)); };
  const int64_t element_bytes = problem.inputs.empty() ? 0 : dtype_size_bytes(problem.inputs[0].dtype);
  // On tensor cores FP32 is three products at half the rate. Few cards have FP64 at more than a 16th of FP32.
  const double fma = gpu.rates.fma;
  const double split = gpu.has_tensor_cores_for(DType::kF32) ? gpu.rates.tensor / 6.0 : 0;
  const double flops_per_cycle =
      element_bytes > 4 ? fma / 16 : std::max(fma, element_bytes == 4 ? split : gpu.rates.tensor);
  const double flops_per_us = gpu.peak_cycles_per_us * gpu.sm_count * flops_per_cycle;
  const auto* primitive = problem.as<PrimitiveProblem>();
  const bool is_serial = primitive != nullptr && primitive->op.is<Recurrence>();
  return kLaunchUs * (is_serial ? at_sizes(problem.inputs.at(0).dim(0)) : 1) +
         std::max(at_sizes(problem.flops()) / flops_per_us,
                  at_sizes(problem.traffic_bytes()) / gpu.memory_bytes_per_us);
}

}  // namespace temper::cuda
