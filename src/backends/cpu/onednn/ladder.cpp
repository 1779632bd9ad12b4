#include "backends/cpu/onednn/ladder.h"

#include <algorithm>
#include <optional>

#include "backends/cpu/gemm/gemm_kernel.h"

namespace temper::cpu::onednn {

Ints ladder_for(const Problem& problem, const Bindings& typical) {
  // Each call reads all the weights, which this many rows hide even on AMX.
  constexpr int64_t kEnoughRows = 256;
  const Dim& items = GemmOperands::of(problem).x.shape.front();
  Ints ladder = {std::max<int64_t>(1, items.evaluate(typical))};
  if (items.is_constant()) return ladder;
  const int64_t most = problem.as<MatMulProblem>() != nullptr ? kEnoughRows : std::min(ladder.front(), kEnoughRows);
  for (int64_t rung = 1; rung <= std::clamp<int64_t>(items.bounds().max, 1, most); rung *= 2)
    if (rung != ladder.front()) ladder.push_back(rung);
  return ladder;
}

std::vector<Calls> cover(int64_t items, const Ints& ladder) {
  std::vector<Calls> calls;
  for (int64_t done = 0; done < items;) {
    const int64_t left = items - done;
    std::optional<int> largest;
    for (int rung = 0; rung < count_of(ladder); ++rung) {
      const bool fits = ladder[rung] <= std::min(items, left + left / 3);
      if (fits && (!largest || ladder[rung] > ladder[*largest])) largest = rung;
      if (ladder[rung] != left) continue;
      largest = rung;
      break;
    }
    const int64_t size = ladder[largest.value()];
    calls.push_back({*largest, std::min(done, items - size), std::max<int64_t>(1, left / size)});
    done += calls.back().count * size;
  }
  return calls;
}

}  // namespace temper::cpu::onednn
