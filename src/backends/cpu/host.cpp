#include "backends/cpu/host.h"

#include <algorithm>

namespace temper::cpu {

Partition split_into_tasks(const Host& host, int64_t count, double cycles) {
  constexpr double kLeastTaskCycles = 8000;
  constexpr int kTasksPerThread = 8;
  if (host.threads() == 1) return {count, 1};
  auto tasks = static_cast<int64_t>(std::min<double>(cycles / kLeastTaskCycles, kTasksPerThread * host.threads()));
  if (tasks > host.threads()) tasks -= tasks % host.threads();
  return {count, std::max<int64_t>(1, std::min(tasks, count))};
}

}  // namespace temper::cpu
