#include "support/cores.h"

#include <algorithm>

#include "support/os/processor.h"

namespace temper {

// Hyper-threads of one core share its arithmetic units, which a GEMM keeps busy from one thread.
int available_cores() {
  const int cores = os::physical_cores();
  return std::max(1, std::min(cores, os::cpu_quota().value_or(cores)));
}

}  // namespace temper
