// The CPU's tactic for `PagedAttention`.
#pragma once

#include <memory>

#include "backends/cpu/host.h"

namespace temper::cpu {

std::unique_ptr<Tactic> make_paged_attention_tactic(const Host& host);

}  // namespace temper::cpu
