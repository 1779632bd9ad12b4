#include "backends/cuda/tactics.h"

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
  return tactics;
}

bool has_attention_tactic(const Gpu& /*gpu*/, const Attention& /*op*/, const Types& /*inputs*/) { return false; }

}  // namespace temper::cuda
