// A checksum of each of many chunks of memory. A block takes a chunk, and adds up a hash of each 16 bytes and their
// place.
#pragma once

#include "backends/cuda/device/thread_group.cuh"

constexpr int kThreads = 256;

struct alignas(16) Chunk {
  const u8* address;
  i64 size_bytes;
};

/// The two halves of a product of 128 bits, folded. Every bit of either word changes most of its bits.
DEVICE u64 hash_of(u64 low, u64 high, u32 offset_bytes) {
  const u64 place = (offset_bytes + u64(1)) * 0x9E3779B97F4A7C15;
  const u64 a = low ^ place ^ 0xBF58476D1CE4E5B9;
  const u64 b = high ^ (place << 32 | place >> 32) ^ 0x94D049BB133111EB;
  return a * b ^ __umul64hi(a, b);
}

/// Stores the sums if `has_changed` is null, and else compares them.
extern "C" __global__ void __launch_bounds__(kThreads) KERNEL_NAME(const Chunk* chunks, u64* sums, u32* has_changed) {
  constexpr int kInFlight = 8;
  constexpr u32 kBlockBytes = kThreads * 16;
  __shared__ u64 scratch[kThreads / 32];
  grid_dependency_wait();
  const Chunk chunk = chunks[blockIdx.x];
  const u64 earlier = sums[blockIdx.x];
  const u32 size = u32(chunk.size_bytes);
  const u32 whole = u64(chunk.address) % 16 == 0 ? size / 16 * 16 : 0;
  u64 sum = 0;
  for (u32 first = threadIdx.x * 16; first < whole; first += kInFlight * kBlockBytes) {
    u64 words[kInFlight][2];
    // Streaming loads, since other kernels run meanwhile and have more use for the caches.
    FOR_EACH(i, kInFlight) {
      asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];"
                   : "=l"(words[i][0]), "=l"(words[i][1])
                   : "l"(chunk.address + lesser(first + i * kBlockBytes, whole - 16)));
    }
    FOR_EACH(i, kInFlight) {
      if (const u32 offset = first + i * kBlockBytes; offset < whole) sum += hash_of(words[i][0], words[i][1], offset);
    }
  }
  for (u32 offset = whole + threadIdx.x * 16; offset < size; offset += kBlockBytes) {
    u64 words[2] = {};
    FOR_EACH(i, 16) words[i / 8] |= offset + i < size ? u64(chunk.address[offset + i]) << i % 8 * 8 : 0;
    sum += hash_of(words[0], words[1], offset);
  }
  reduce_in_group<kThreads, 1, kThreads, 1>(&sum, scratch, [](u64 a, u64 b) { return a + b; });
  if (threadIdx.x != 0) return;
  if (has_changed == nullptr) {
    sums[blockIdx.x] = sum;
  } else if (sum != earlier) {
    *has_changed = 1;
  }
}
