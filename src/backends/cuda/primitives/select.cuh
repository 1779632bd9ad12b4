// The first few of each long row, in order, for elements of up to 32 bits. A block takes a row. It counts the entries
// by their leading digit, then those of one bucket by their next, and so on, until those up to that bucket are few
// enough to be sorted in shared memory. That usually takes one or two digits.
#pragma once

#include "backends/cuda/device/thread_group.cuh"
#include "backends/cuda/primitives/ordering.cuh"

constexpr int kDigitBits = 11;
static_assert(1 << kDigitBits == 2 * kSelectThreads && kSelectThreads == 32 * 32 && sizeof(Entry) == 8, "");

struct Bucket {
  u32 digit;
  u32 before;  // The entries in earlier buckets.
  u32 size;
};

struct Census {
  u32 sizes[1 << kDigitBits];
  u32 warp_totals[32];
  Bucket found;
};

template <class Visit>
DEVICE void for_each_entry(const Element* row, u32 length, Visit visit) {
  constexpr int kInFlight = 5;
  for (u32 first = threadIdx.x; first < length; first += kInFlight * kSelectThreads) {
    Element elements[kInFlight];
    FOR_EACH(i, kInFlight) elements[i] = row[lesser(first + i * kSelectThreads, length - 1)];
    FOR_EACH(i, kInFlight) {
      const u32 position = first + i * kSelectThreads;
      if (position < length) visit(make_entry(directed_key(elements[i]), position));
    }
  }
}

/// The bucket of the entry that has `rank` others before it. It leaves the sizes at zero.
DEVICE Bucket find_bucket(Census& census, u32 rank) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  u32* const mine = census.sizes + 2 * threadIdx.x;
  const u32 sizes[2] = {mine[0], mine[1]};
  mine[0] = mine[1] = 0;
  u32 through = sizes[0] + sizes[1];
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const u32 earlier = value_of_lane(through, (lane - distance) & 31);
    if (lane >= distance) through += earlier;
  }
  if (lane == 31) census.warp_totals[warp] = through;
  __syncthreads();
  u32 before = lane < warp ? census.warp_totals[lane] : 0;
  reduce_in_group<32, 1, 32, 1>(&before, nullptr, [](u32 a, u32 b) { return a + b; });
  before += through - sizes[0] - sizes[1];
  FOR_EACH(i, 2) {
    if (before <= rank && rank - before < sizes[i]) census.found = {2 * threadIdx.x + i, before, sizes[i]};
    before += sizes[i];
  }
  __syncthreads();
  return census.found;
}

/// A bound that from `count` to `capacity` of the entries do not exceed.
DEVICE Entry find_bound(Census& census, const Element* row, u32 length, u32 count, u32 capacity) {
  Entry low = 0;
  u32 before = 0;
  for (int open_bits = 64;;) {
    // Once the key is settled, equal elements are told apart by their positions.
    if (open_bits == 32) open_bits -= __clz(length);
    const int shift = greater(open_bits - kDigitBits, open_bits > 32 ? 32 : 0);
    const u32 buckets = 1u << (open_bits - shift);
    for_each_entry(row, length, [&](Entry entry) {
      const Entry digit = (entry - low) >> shift;
      if (digit < buckets) atomicAdd(&census.sizes[u32(digit)], 1u);
    });
    __syncthreads();
    const Bucket bucket = find_bucket(census, count - 1 - before);
    low += Entry(bucket.digit) << shift;
    before += bucket.before;
    if (before + bucket.size <= capacity) return low + ((Entry(1) << shift) - 1);
    open_bits = shift;
  }
}

/// `capacity` is a power of two from `count` to twice the threads.
extern "C" __global__ void __launch_bounds__(kSelectThreads)
    KERNEL_NAME(const Element* x, i64* out, const u32 length, const u32 count, const u32 capacity) {
  __shared__ Census census;
  __shared__ Entry slots[2 * kSelectThreads];
  __shared__ u32 filled;
  FOR_EACH(i, 2) {
    census.sizes[2 * threadIdx.x + i] = 0;
    slots[2 * threadIdx.x + i] = ~Entry(0);
  }
  if (threadIdx.x == 0) filled = 0;
  __syncthreads();
  release_dependents();
  grid_dependency_wait();

  const Element* const row = x + i64(blockIdx.x) * length;
  const Entry bound = find_bound(census, row, length, count, capacity);
  // They arrive in any order, but no two are equal, so the sorted result repeats.
  for_each_entry(row, length, [&](Entry entry) {
    if (entry <= bound) slots[atomicAdd(&filled, 1u)] = entry;
  });
  __syncthreads();
  const int run = 1 << (32 - __clz(greater(filled, 2u) - 1));
  sort_runs(slots, run, 2 * threadIdx.x < run);
  __syncthreads();
  if (threadIdx.x < count) out[i64(blockIdx.x) * count + threadIdx.x] = position_of(slots[threadIdx.x]);
}
