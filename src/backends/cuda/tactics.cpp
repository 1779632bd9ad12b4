#include "backends/cuda/tactics.h"

#include "backends/cuda/kernels/quantized_gemm.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/libraries/library_tactics.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {

Tactics make_tactics(const Gpu& gpu) {
  Tactics tactics;
  tactics.push_back(make_loop_tactic(gpu));
  tactics.push_back(make_primitive_tactic(gpu));
  tactics.push_back(make_cublas_tactic(gpu));
  tactics.push_back(make_cudnn_tactic(gpu));
  tactics.push_back(make_hopper_gemm_tactic(gpu));
  tactics.push_back(make_warp_gemm_tactic(gpu));
  tactics.push_back(make_quantized_gemm_tactic(gpu));
  tactics.push_back(make_stem_conv_tactic(gpu));
  tactics.push_back(make_depthwise_conv_tactic(gpu));
  tactics.push_back(make_flash_attention_tactic(gpu));
  tactics.push_back(make_hopper_attention_tactic(gpu));
  return tactics;
}

bool has_attention_tactic(const Gpu& gpu, const Attention& op, const Types& inputs) {
  return flash_attention_takes(gpu.info(), op, inputs);
}

}  // namespace temper::cuda
