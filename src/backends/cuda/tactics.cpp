#include "backends/cuda/tactics.h"

namespace temper::cuda {

Tactics make_tactics(const Gpu& /*gpu*/) {
  Tactics tactics;
  return tactics;
}

bool has_attention_tactic(const Gpu& /*gpu*/, const Attention& /*op*/, const Types& /*inputs*/) { return false; }

}  // namespace temper::cuda
