// Greedy non-maximum suppression, a block for each group. The includer defines `kThresholdDecay`.
//
// The boxes go by in windows, one to a thread, and each thread tracks its box's largest overlap with any kept one. In
// each round the first 32 survivors are settled among themselves, and all the others then meet those that were kept.
// Only the settling is serial, and it stays inside one warp.
#pragma once

#include "backends/cuda/primitives/overlap.cuh"

/// Whether a box is sure to be dropped, whatever is kept from now on.
DEVICE bool is_doomed(f32 worst, f32 threshold) { return kThresholdDecay <= 1 && exceeds(worst, threshold); }

struct Progress {
  i64 kept_count;
  f32 threshold;
  u32 newly_kept;  // A bit for each box of the round.
};

struct Round {
  int survivors[32];  // In each warp.
  Box boxes[32];
  f32 worst[32];
  f32 overlaps[32][32];  // Only for a threshold that decays.
  u32 beats[32];         // Otherwise: for each box, a bit for each later one that it drops.
  Progress progress;
};

/// How many threads before this one have a survivor, and in `total` how many have in all.
DEVICE int rank_survivors(Round& round, bool is_alive, int& total) {
  const int lane = threadIdx.x % 32;
  const u32 alive = __ballot_sync(kWholeWarp, is_alive);
  if (lane == 0) round.survivors[threadIdx.x / 32] = __popc(alive);
  __syncthreads();
  int counts[2] = {round.survivors[lane], lane < threadIdx.x / 32 ? round.survivors[lane] : 0};
  reduce_in_group<32, 1, 32, 2>(counts, nullptr, [](int a, int b) { return a + b; });
  total = counts[0];
  return counts[1] + __popc(alive & ((1u << lane) - 1));
}

/// With a fixed threshold, the serial part is a few operations on bits for each box.
DEVICE void choose_by_bits(const Round& round, int count, i64 limit, Progress& progress) {
  const int lane = threadIdx.x;
  u32 alive = __ballot_sync(kWholeWarp, lane < count && !exceeds(round.worst[lane], progress.threshold));
  FOR_EACH(i, 32) alive &= ~(round.beats[i] & (0u - (alive >> i & 1)));
  const bool has_room = progress.kept_count + __popc(alive & ((1u << lane) - 1)) < limit;
  progress.newly_kept = alive & __ballot_sync(kWholeWarp, has_room);
  progress.kept_count += __popc(progress.newly_kept);
}

DEVICE void choose_with_decay(const Round& round, int count, i64 limit, Progress& progress) {
  const int lane = threadIdx.x;
  f32 worst = lane < count ? round.worst[lane] : no_overlap();
  progress.newly_kept = 0;
  for (int i = 0; i < count && progress.kept_count < limit; ++i) {
    if (exceeds(value_of_lane(worst, i), progress.threshold)) continue;
    worst = fmaxf(worst, round.overlaps[i][lane]);
    progress.newly_kept |= 1u << i;
    ++progress.kept_count;
    if (progress.threshold > 0.5f) progress.threshold *= kThresholdDecay;
  }
}

/// For one warp, with a lane for each of the round's boxes.
DEVICE void settle(Round& round, int count, i64 limit, Progress progress, Box* kept) {
  const int lane = threadIdx.x;
  const i64 kept_before = progress.kept_count;
  if (kThresholdDecay == 1) {
    choose_by_bits(round, count, limit, progress);
  } else {
    choose_with_decay(round, count, limit, progress);
  }
  if (progress.newly_kept >> lane & 1)
    kept[kept_before + __popc(progress.newly_kept & ((1u << lane) - 1))] = round.boxes[lane];
  if (lane == 0) round.progress = progress;
}

/// Whether this thread's box is kept. A negative label is no candidate.
DEVICE bool decide_window(Round& round, const Box& box, i64 limit, Progress& progress, Box* kept) {
  bool is_alive = box.label >= 0;
  bool is_kept = false;
  f32 worst = no_overlap();
  for (i64 i = 0; i < progress.kept_count && is_alive; i += 4) {
    FOR_EACH(j, 4) worst = fmaxf(worst, overlap(kept[lesser<i64>(i + j, progress.kept_count - 1)], box));
    is_alive = !is_doomed(worst, progress.threshold);
  }
  while (progress.kept_count < limit) {
    int total;
    const int rank = rank_survivors(round, is_alive, total);
    if (is_alive && rank < 32) {
      round.boxes[rank] = box;
      round.worst[rank] = worst;
    }
    __syncthreads();
    if (total == 0) break;
    const int count = lesser(total, 32);
    const int better = threadIdx.x / 32;
    const int other = threadIdx.x % 32;
    const f32 ratio = better < other && other < count ? overlap(round.boxes[better], round.boxes[other]) : no_overlap();
    if (kThresholdDecay == 1) {
      const u32 beaten = __ballot_sync(kWholeWarp, exceeds(ratio, progress.threshold));
      if (other == 0) round.beats[better] = beaten;
    } else {
      round.overlaps[better][other] = ratio;
    }
    __syncthreads();
    if (threadIdx.x < 32) settle(round, count, limit, progress, kept);
    __syncthreads();
    progress = round.progress;
    if (is_alive && rank < 32) {
      is_kept = progress.newly_kept >> rank & 1;
      is_alive = false;
    }
    // Eight at a time and without branches, so that their latencies overlap.
    for (int first = 0; first < count && is_alive; first += 8) {
      FOR_EACH(i, 8) {
        const f32 with_kept = overlap(round.boxes[first + i], box);
        worst = fmaxf(worst, progress.newly_kept >> (first + i) & 1 ? with_kept : no_overlap());
      }
      is_alive = !is_doomed(worst, progress.threshold);
    }
  }
  return is_kept;
}

/// `kept` has room for `limit` boxes of each group.
extern "C" __global__ void __launch_bounds__(kSuppressThreads)
    KERNEL_NAME(const Corners* corners, const int* labels, const f32* threshold, boolean* out, Box* kept,
                const i64 length, const i64 limit) {
  __shared__ Round round;
  release_dependents();
  grid_dependency_wait();
  Progress progress = {0, *threshold, 0};
  for (i64 window = 0; window < length; window += kSuppressThreads) {
    const bool is_inside = window + threadIdx.x < length;
    const i64 at = blockIdx.x * length + window + threadIdx.x;
    const Box box = is_inside && progress.kept_count < limit ? make_box(corners[at], labels[at]) : Box{{}, 0, -1};
    const bool is_kept = decide_window(round, box, limit, progress, kept + blockIdx.x * limit);
    if (is_inside) assign(out[at], is_kept);
  }
}
