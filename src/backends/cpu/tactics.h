// The CPU's tactics.
#pragma once

#include <memory>

#include "backends/cpu/host.h"

namespace temper::cpu {

std::unique_ptr<Tactic> make_loop_tactic(const Host& host);
std::unique_ptr<Tactic> make_primitive_tactic(const Host& host);

}  // namespace temper::cpu
