// A segment made ready for particular sizes: its launches, its layout in the arena, and its CUDA graphs.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/memory_plan.h"
#include "runtime/faults.h"
#include "runtime/routine.h"

namespace temper {

class BoundSegment {
 public:
  /// Enforces the segment's checks.
  BoundSegment(const Routine& routine, const Segment& segment, const Bindings& bindings);

  /// Must be called before the first run.
  void report_to(const Faults& faults);

  bool is_for(const Bindings& bindings) const;
  const ArenaLayout& arena() const { return arena_; }
  /// For each of `Segment::kept`.
  const Ints& kept_bytes() const { return kept_bytes_; }

  /// `addresses` has that of each storage outside the arena. True if they evicted others from the graph cache.
  bool run(Stream& stream, std::span<void* const> addresses, void* arena);

  /// Gives the calls the addresses of the last run, which a run that replays a CUDA graph does not.
  void resolve(std::span<void* const> addresses);
  /// One for each step that has anything to do.
  std::span<const Call> calls() const { return calls_; }
  const CompiledStep& step_of(size_t call) const { return segment_->steps[launches_[call].step]; }
  int64_t live_bytes_at(size_t call) const { return arena_.live_bytes[launches_[call].step]; }

 private:
  static constexpr int kInArena = -1;
  static constexpr int kNowhere = -2;

  /// An offset from a storage, or from the arena.
  struct Address {
    int storage = kNowhere;
    int64_t offset_bytes = 0;
  };

  struct BoundStep {
    int step = 0;
    std::unique_ptr<Launch> launch;
    std::vector<Address> operands;  // Inputs, outputs, workspace.
    std::vector<void*> resolved;
    std::vector<int> after;
  };

  /// A set of addresses that has been seen. It is captured as a CUDA graph when it recurs, since capturing costs
  /// several runs.
  struct GraphCacheEntry {
    std::vector<void*> addresses;
    bool has_tried_recording = false;
    std::unique_ptr<Recording> recording;
  };

  void place_operands(const Bindings& bindings);
  void find_dependencies();

  const Routine* routine_;
  const Segment* segment_;
  Ints symbol_values_;
  Ints kept_bytes_;
  std::vector<BoundStep> launches_;
  std::vector<Lifetime> lifetimes_;  // The segment's scratch storages, then each launch's workspace.
  ArenaLayout arena_;
  std::vector<Call> calls_;
  std::vector<void*> current_;                // The movable addresses, then the arena's.
  std::vector<void*> resolved_for_;           // Those that the calls have.
  std::vector<GraphCacheEntry> graph_cache_;  // Most recent first.
};

}  // namespace temper
