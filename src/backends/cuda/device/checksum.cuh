// A checksum of each of many chunks of memory. A warp takes a chunk, and adds up a hash of each 16 bytes and their
// place.
#pragma once

#include "backends/cuda/device/thread_group.cuh"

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

extern "C" __global__ void KERNEL_NAME(const Chunk* chunks, const i64 count, u64* sums) {
  constexpr int kInFlight = 8;
  constexpr u32 kWarpBytes = 32 * 16;
  grid_dependency_wait();
  const i64 warps = i64(gridDim.x) * (blockDim.x / 32);
  for (i64 index = i64(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32; index < count; index += warps) {
    const Chunk chunk = chunks[index];
    const u32 size = u32(chunk.size_bytes);
    const u32 whole = u64(chunk.address) % 16 == 0 ? size / 16 * 16 : 0;
    u64 sum = 0;
    for (u32 first = threadIdx.x % 32 * 16; first < whole; first += kInFlight * kWarpBytes) {
      u64 words[kInFlight][2];
      // Streaming loads, since other kernels run meanwhile and have more use for the caches.
      FOR_EACH(i, kInFlight) {
        asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];"
                     : "=l"(words[i][0]), "=l"(words[i][1])
                     : "l"(chunk.address + lesser(first + i * kWarpBytes, whole - 16)));
      }
      FOR_EACH(i, kInFlight) {
        if (const u32 offset = first + i * kWarpBytes; offset < whole) sum += hash_of(words[i][0], words[i][1], offset);
      }
    }
    for (u32 offset = whole + threadIdx.x % 32 * 16; offset < size; offset += kWarpBytes) {
      u64 words[2] = {};
      FOR_EACH(i, 16) words[i / 8] |= offset + i < size ? u64(chunk.address[offset + i]) << i % 8 * 8 : 0;
      sum += hash_of(words[0], words[1], offset);
    }
    reduce_in_group<32, 1, 32, 1>(&sum, nullptr, [](u64 a, u64 b) { return a + b; });
    if (threadIdx.x % 32 == 0) sums[index] = sum;
  }
}
