// The tactic for paged attention. A step in which every sequence has one new token is one kernel. Sequences with more
// take two others: one appends their rows, and one attends.
#pragma once

#include "backends/cuda/gpu.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_paged_attention_tactic(const Gpu& gpu);

}  // namespace temper::cuda
