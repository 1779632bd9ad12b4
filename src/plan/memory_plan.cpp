#include "plan/memory_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>

namespace temper {
namespace {

// Thousands of buffers that are all live at once have millions of pairs, and little to gain from sharing.
constexpr int64_t kMaxConflicts = 20'000'000;
// Bounds the search for a better layout, which happens at each new shape, to well under a millisecond.
constexpr int64_t kMaxPlacements = 8000;

int64_t padded(const Lifetime& buffer) {
  return checked_mul(ceil_div(buffer.size_bytes, kArenaAlignment), kArenaAlignment);
}

template <class Less>
std::vector<int> sorted_indices(const std::vector<Lifetime>& buffers, Less less) {
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return less(buffers[a], buffers[b]); });
  return order;
}

Ints live_bytes_by_step(const std::vector<Lifetime>& buffers) {
  Ints change;
  for (const Lifetime& buffer : buffers) {
    change.resize(std::max<size_t>(change.size(), buffer.last_step + 2));
    change[buffer.first_step] = checked_add(change[buffer.first_step], buffer.size_bytes);
    change[buffer.last_step + 1] = checked_add(change[buffer.last_step + 1], -buffer.size_bytes);
  }
  std::partial_sum(change.begin(), change.end(), change.begin(), checked_add);
  return change;
}

/// For each buffer, those that are live at some step with it. Nothing if there are too many.
std::optional<std::vector<std::vector<int>>> find_conflicts(const std::vector<Lifetime>& buffers) {
  std::vector<std::vector<int>> conflicts(buffers.size());
  std::vector<int> live;
  int64_t count = 0;
  for (const int next : sorted_indices(buffers, [](auto& a, auto& b) { return a.first_step < b.first_step; })) {
    if (buffers[next].size_bytes == 0) continue;
    std::erase_if(live, [&](int other) { return buffers[other].last_step < buffers[next].first_step; });
    count += std::ssize(live);
    if (count > kMaxConflicts) return std::nullopt;
    for (const int other : live) conflicts[other].push_back(next);
    conflicts[next] = live;
    live.push_back(next);
  }
  return conflicts;
}

using Conflicts = std::optional<std::vector<std::vector<int>>>;

/// Takes the buffers in order, and gives each the lowest address that is free for its whole life.
void place(const std::vector<Lifetime>& buffers, const Conflicts& conflicts, const std::vector<int>& order,
           ArenaLayout& layout) {
  constexpr int64_t kUnplaced = -1;
  layout.offsets_bytes.assign(buffers.size(), kUnplaced);
  layout.size_bytes = 0;
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const int next : order) {
    const int64_t size = padded(buffers[next]);
    int64_t offset = conflicts ? 0 : layout.size_bytes;
    if (conflicts) {
      taken.clear();
      for (const int other : (*conflicts)[next])
        if (const int64_t start = layout.offsets_bytes[other]; start != kUnplaced)
          taken.emplace_back(start, start + padded(buffers[other]));
      std::sort(taken.begin(), taken.end());
      for (const auto& [start, end] : taken) {
        if (start - offset >= size) break;
        offset = std::max(offset, end);
      }
    }
    layout.offsets_bytes[next] = offset;
    layout.size_bytes = std::max(layout.size_bytes, checked_add(offset, size));
  }
}

}  // namespace

// Largest first is usually the least that is possible. Where it is not, a buffer that ended up at the top found no gap,
// so it goes first in the next attempt.
ArenaLayout lay_out_arena(const std::vector<Lifetime>& buffers) {
  ArenaLayout trial{.live_bytes = live_bytes_by_step(buffers)};
  for (const int64_t live : trial.live_bytes) trial.peak_live_bytes = std::max(trial.peak_live_bytes, live);
  const Conflicts conflicts = find_conflicts(buffers);
  std::vector<int> order = sorted_indices(buffers, [](auto& a, auto& b) { return a.size_bytes > b.size_bytes; });
  place(buffers, conflicts, order, trial);

  ArenaLayout best = trial;
  const auto is_close = [&] {
    return best.size_bytes - best.peak_live_bytes <= best.peak_live_bytes / 20 + 16 * kArenaAlignment;
  };
  for (int64_t placed = 0; !is_close() && (placed += std::ssize(buffers)) <= kMaxPlacements;) {
    const auto top = std::find_if(order.begin(), order.end(), [&](int i) {
      return trial.offsets_bytes[i] + padded(buffers[i]) == trial.size_bytes;
    });
    std::rotate(order.begin(), top, top + 1);
    place(buffers, conflicts, order, trial);
    if (trial.size_bytes < best.size_bytes) best = trial;
  }
  return best;
}

}  // namespace temper
