// What sorting and selecting share. The includer defines `Element` and `kDescending`.
#pragma once

#include "backends/cuda/primitives/parameters.cuh"

// ---- Entries. A key is an unsigned integer in the order of its element; the position breaks ties, so no two are
// equal.

template <class Bits, class Float>
DEVICE Bits float_key(Float x) {
  constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
  if (x != x) return ~Bits(0);
  const Bits bits = x == 0 ? 0 : bit_cast<Bits>(x);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}
DEVICE u32 key_of(f32 x) { return float_key<u32>(x); }
DEVICE u64 key_of(f64 x) { return float_key<u64>(x); }
DEVICE u32 key_of(int x) { return u32(x) ^ 0x80000000; }
DEVICE u32 key_of(u32 x) { return x; }
DEVICE u64 key_of(i64 x) { return u64(x) ^ u64(1) << 63; }
DEVICE u64 key_of(u64 x) { return x; }

struct alignas(16) LongEntry {
  u64 key;
  u64 position;
};
DEVICE bool operator<(const LongEntry& a, const LongEntry& b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}
DEVICE u64 make_entry(u32 key, u32 position) { return u64(key) << 32 | position; }
DEVICE LongEntry make_entry(u64 key, u32 position) { return {key, position}; }
DEVICE i64 position_of(u64 entry) { return u32(entry); }
DEVICE i64 position_of(const LongEntry& entry) { return entry.position; }

using Key = decltype(key_of(widen(Element())));
using Entry = decltype(make_entry(Key(), 0));

DEVICE Key directed_key(Element x) { return kDescending ? ~key_of(widen(x)) : key_of(widen(x)); }

/// The same order in fewer digits, for the 16-bit floats.
template <class T>
DEVICE Key radix_key(T x) {
  if constexpr (sizeof(T) == 2) {
    const auto value = widen(x);
    const u32 bits = value == 0 ? 0 : x.bits;
    const u32 key = value != value ? 0xffff : (bits & 0x8000) != 0 ? ~bits : bits | 0x8000;
    return kDescending ? ~key : key;
  } else {
    return directed_key(x);
  }
}

// ---- Bitonic networks in shared memory. Each thread has one pair of slots at each stage.

// A stage whose pairs lie within spans of 64 slots keeps each warp to its own.
DEVICE void wait_for_span(int span) {
  if (span > 64) {
    __syncthreads();
  } else {
    __syncwarp();
  }
}

DEVICE void order(Entry* slots, int low, int high) {
  const Entry a = slots[low];
  const Entry b = slots[high];
  if (b < a) {
    slots[low] = b;
    slots[high] = a;
  }
}

// Sizes are powers of two that are only known at run time.
DEVICE int quotient(int a, int size) { return a >> (__ffs(size) - 1); }
DEVICE int remainder_of(int a, int size) { return a & (size - 1); }

DEVICE int lower_of_pair(int pair, int distance) { return 2 * pair - remainder_of(pair, distance); }

// Sorts each bitonic stretch of `length` slots. The stage before had spans of twice that.
DEVICE void sort_bitonic(Entry* slots, int pair, int length, bool takes_part) {
  for (int distance = length / 2; distance > 0; distance /= 2) {
    wait_for_span(4 * distance);
    const int low = lower_of_pair(pair, distance);
    if (takes_part) order(slots, low, low + distance);
  }
}

DEVICE void sort_runs(Entry* slots, int run, bool takes_part) {
  for (int half = 1; half < run; half *= 2) {
    wait_for_span(2 * half);
    const int low = lower_of_pair(threadIdx.x, half);
    if (takes_part) order(slots, low, low ^ (2 * half - 1));
    sort_bitonic(slots, threadIdx.x, half, takes_part);
  }
}
