// What the CPU's tactics share, and the base of their launches.
#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/machine.h"
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/workspace.h"
#include "backends/tactic.h"

namespace temper::cpu {

struct TileUnit;

/// Owned by the device, so it outlives every tactic, kernel and launch.
struct Host {
  InstructionSet instructions;
  int64_t level2_bytes;
  int64_t level3_share_bytes;
  ThreadPool& pool;
  const TileUnit* tiles = nullptr;  ///< Null without AMX.

  int threads() const { return pool.size(); }
};

class HostTactic : public Tactic {
 public:
  explicit HostTactic(const Host& host) : host_(host) {}

 protected:
  const Host& host_;
};

class HostLaunch : public Launch {
 public:
  int64_t workspace_bytes() const final { return workspace_.size_bytes(); }
  /// The kernel's own copy of its weights. In a whole network they have left the caches by the time they are used
  /// again, so timing evicts them.
  virtual std::span<const std::byte> packed_weights() const { return {}; }

 protected:
  WorkspaceLayout workspace_;
};

/// `[0, count)` in nearly equal parts. The larger ones are spread out, so equal runs of parts are nearly equal too.
struct Partition {
  int64_t count = 0;
  int64_t parts = 1;

  int64_t begin(int64_t part) const { return part * (count / parts) + part * (count % parts) / parts; }
  int64_t end(int64_t part) const { return begin(part + 1); }
  int64_t size(int64_t part) const { return end(part) - begin(part); }
  int64_t largest() const { return ceil_div(count, parts); }

  /// The fewest parts of at most `limit`.
  static Partition at_most(int64_t count, int64_t limit) {
    return {count, std::max<int64_t>(1, ceil_div(count, std::max<int64_t>(1, limit)))};
  }
};

/// Tasks for `count` similar items that together take about `cycles`: enough to even out the threads' loads, but none
/// so small that handing it over costs more than doing it.
Partition split_into_tasks(const Host& host, int64_t count, double cycles);

}  // namespace temper::cpu
