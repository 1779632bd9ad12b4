// The producer warp of `hopper_attention.cuh`: it picks the block's jobs and their steps, and fetches their operands by
// TMA. The consumers learn of both through shared memory, behind the barriers of those operands.
#pragma once

#include "backends/cuda/kernels/device/attention_block_mask.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"

namespace kernels {

/// Rows lie in shared memory as panels of 64 elements, which is the width of the swizzle.
constexpr int kPanelRowBytes = 128;
constexpr int kHeadPanels = divide_up(kHeadSize, 64);
constexpr int kValuePanels = divide_up(kSliceSize, 64);
constexpr int kQueryPanelBytes = kTileQueries * kPanelRowBytes;
constexpr int kKeyPanelBytes = kStepKeys * kPanelRowBytes;

/// A tile of queries of one head, for one slice of the values' columns.
struct alignas(16) Job {
  int batch;
  int head_slice;  ///< `head * kValueSlices + slice`
  int first_query;
  int steps;  ///< Negative once there are no more jobs.

  DEVICE int head() const { return u32(head_slice) / kValueSlices; }
  DEVICE int first_column() const { return u32(head_slice) % kValueSlices * kSliceSize; }
};

/// A ring of stages. Its users count the items that have gone through, and name one by that number.
/// If `kIsReadByLanes`, each consumer thread reads a stage for itself, and so releases it for itself. Otherwise only
/// wgmma and the first lane of each warp do.
template <int kCount, int kBytes, bool kIsReadByLanes>
struct Ring {
  u32 first_stage;
  u32 first_barrier;

  DEVICE u32 stage(u32 item) const { return first_stage + item % kCount * kBytes; }
  DEVICE u32 full(u32 item) const { return first_barrier + item % kCount * 16; }
  DEVICE u32 empty(u32 item) const { return full(item) + 8; }
  DEVICE void wait_until_full(u32 item) const { wait_for_phase(full(item), item / kCount % 2); }
  DEVICE void wait_until_empty(u32 item) const { wait_for_phase(empty(item), item / kCount % 2 ^ 1); }

  DEVICE void release(u32 item) const {
    if (kIsReadByLanes || threadIdx.x % 32 == 0) arrive(empty(item));
  }

  DEVICE void set_up() const {
    FOR_EACH(item, kCount)
    init_barrier(full(item), 1), init_barrier(empty(item), (kIsReadByLanes ? 128 : 4) * kWarpgroups);
  }
};

struct SharedMemory {
  char query_stages[kQueryStages][kHeadPanels * kQueryPanelBytes];
  char key_stages[kStages][kHeadPanels * kKeyPanelBytes];
  char value_stages[kStages][kValuePanels * kKeyPanelBytes];
  Job jobs[kQueryStages];
  u64 query_barriers[kQueryStages][2];
  u64 key_barriers[kStages][2];
  u64 value_barriers[kStages][2];
  /// With a block mask: the first key of a stage, plus one if the masks must be read.
  int steps[kStages];

  template <bool kIsReadByLanes = false, int kCount, int kBytes>
  static DEVICE Ring<kCount, kBytes, kIsReadByLanes> ring(const char (&stages)[kCount][kBytes], const void* barriers) {
    return {shared_address(stages), shared_address(barriers)};
  }
  DEVICE auto queries() const { return ring<true>(query_stages, query_barriers); }
  DEVICE auto keys() const { return ring(key_stages, key_barriers); }
  DEVICE auto values() const { return ring(value_stages, value_barriers); }
};
static_assert(sizeof(SharedMemory) <= kSharedBytes, "the host sizes shared memory");

/// Each has the axes column, row, head and batch.
struct TensorMaps {
  TensorMap q;
  TensorMap k;
  TensorMap v;
};

/// What lies outside the tensor arrives as zeros.
DEVICE void copy_panel(u32 to, const TensorMap& map, int column, int row, int head, int batch, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(batch), "r"(barrier)
      : "memory");
}

/// The steps of a job that its row of the block mask leaves. All lanes of a warp work on it together.
struct VisibleSteps {
  const u32* words;
  int word_count;
  u32 needed;  ///< The bit of a step that cannot be skipped.
  int count;
  int first_word = -32;
  u32 pending = 0;  ///< A bit for each of the 32 steps from `first_word` on.
  u32 masked = 0;

  DEVICE VisibleSteps(const u32* row, int length) : words(row), word_count(length) {
    u32 all = 0;
    int finite = 0;
    int unswamped = 0;
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < length; i += 32) {
      all |= row[i];
      finite += (row[i] & kHasFiniteKey) != 0;
      unswamped += (row[i] & kHasUnswampedKey) != 0;
    }
    const bool is_open = (__reduce_or_sync(~0u, all) & kAllSlabsOpen) == kAllSlabsOpen;
    needed = is_open ? kHasUnswampedKey : kHasFiniteKey;
    count = __reduce_add_sync(~0u, is_open ? unswamped : finite);
  }

  /// In the form of `SharedMemory::steps`. It may be called `count` times.
  DEVICE int next() {
    while (pending == 0) {
      first_word += 32;
      const int i = first_word + threadIdx.x % 32;
      const u32 word = i < word_count ? words[i] : 0;
      pending = __ballot_sync(~0u, word & needed);
      masked = __ballot_sync(~0u, word & kChangesScores);
    }
    const int bit = __ffs(pending) - 1;
    pending &= pending - 1;
    return (first_word + bit) * kStepKeys + (masked >> bit & 1);
  }
};

struct AllSteps {
  int count;
  int first_key = -kStepKeys;

  DEVICE int next() { return first_key += kStepKeys; }
};

struct Producer {
  const TensorMaps& maps;
  const Sizes& sizes;
  Workspace* workspace;
  SharedMemory& shared;
  u32 jobs_done = 0;
  u32 steps_done = 0;

  /// Heads go in sections whose keys and values fit in L2 together. Within one, the last tiles of queries go first,
  /// since causal attention gives them the most keys. Counting from the end makes the last section a whole one.
  DEVICE Job job_at(u32 number) const {
    const u32 tiles = divide_up(sizes.queries, kTileQueries);
    const u32 head_slices = sizes.heads * kValueSlices;
    const u32 all_heads = sizes.jobs / tiles;
    const u32 from_end = sizes.jobs - 1 - number;
    const u32 later_heads = from_end / tiles / sizes.section_heads * sizes.section_heads;
    const u32 section_heads = min(u32(sizes.section_heads), all_heads - later_heads);
    const u32 place = from_end - later_heads * tiles;
    const u32 head = all_heads - 1 - later_heads - place % section_heads;
    return {int(head / head_slices), int(head % head_slices), int(place / section_heads * kTileQueries), 0};
  }

  DEVICE auto steps_of(const Job& job) const {
    const int count = divide_up(max(keys_seen_by(job.first_query + kTileQueries - 1, sizes), 0), kStepKeys);
    if constexpr (kUsesBlockMask) {
      const i64 row = block_mask_row(job.batch, u32(job.first_query) / kTileQueries, sizes);
      return VisibleSteps(workspace->block_mask + row, count);
    } else {
      return AllSteps{count};
    }
  }

  DEVICE void announce(const Job& job) {
    const auto ring = shared.queries();
    ring.wait_until_empty(jobs_done);
    if (is_elected()) {
      shared.jobs[jobs_done % kQueryStages] = job;
      arrive_expecting(ring.full(jobs_done), job.steps > 0 ? kHeadPanels * kQueryPanelBytes : 0);
      if (job.steps > 0) {
        FOR_EACH(panel, kHeadPanels) {
          copy_panel(ring.stage(jobs_done) + panel * kQueryPanelBytes, maps.q, 64 * panel, job.first_query, job.head(),
                     job.batch, ring.full(jobs_done));
        }
      }
    }
    ++jobs_done;
  }

  template <int kBytes>
  DEVICE void fetch(Ring<kStages, kBytes, false> ring, u32 item, const TensorMap& map, int column, int step,
                    const Job& job) const {
    const int head = u32(job.head()) / (sizes.heads / sizes.key_heads);
    arrive_expecting(ring.full(item), kBytes);
    FOR_EACH(panel, kBytes / kKeyPanelBytes) {
      copy_panel(ring.stage(item) + panel * kKeyPanelBytes, map, column + 64 * panel, step & ~1, head, job.batch,
                 ring.full(item));
    }
  }

  DEVICE void fetch_keys(const Job& job, int step) {
    shared.keys().wait_until_empty(steps_done);
    if (is_elected()) {
      if constexpr (kUsesBlockMask) shared.steps[steps_done % kStages] = step;
      fetch(shared.keys(), steps_done, maps.k, 0, step, job);
    }
    ++steps_done;
  }

  DEVICE void fetch_values(const Job& job, int step, u32 item) const {
    shared.values().wait_until_empty(item);
    if (is_elected()) fetch(shared.values(), item, maps.v, job.first_column(), step, job);
  }

  /// Jobs of equal length are dealt out in turn. Others go to whichever block is ready first.
  DEVICE u32 job_after(u32 number) const {
    if (!kHasDynamicSchedule || sizes.jobs <= gridDim.x) return number + gridDim.x;
    const u32 taken = threadIdx.x % 32 == 0 ? atomicAdd(&workspace->jobs_taken, 1) : 0;
    return gridDim.x + __shfl_sync(~0u, taken, 0);
  }

  DEVICE void run() {
#pragma unroll 1
    for (u32 number = blockIdx.x; number < sizes.jobs; number = job_after(number)) {
      Job job = job_at(number);
      auto steps = steps_of(job);
      job.steps = steps.count;
      announce(job);
      // The values run a step behind the keys, as the consumers use them.
      int previous = 0;
#pragma unroll 1
      for (int i = 0; i < job.steps; ++i) {
        const int step = steps.next();
        fetch_keys(job, step);
        if (i > 0) fetch_values(job, previous, steps_done - 2);
        previous = step;
      }
      if (job.steps > 0) fetch_values(job, previous, steps_done - 1);
    }
    announce({0, 0, 0, -1});
  }
};

}  // namespace kernels
