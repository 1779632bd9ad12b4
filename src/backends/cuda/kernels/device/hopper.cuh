// Hopper's instructions, one function each: barriers in shared memory, TMA, clusters, and MMAs by a warpgroup (wgmma).
// Shared memory is named by 32-bit addresses.
#pragma once

#include "backends/cuda/device/prelude.cuh"

namespace kernels {

/// A `CUtensorMap`.
struct __align__(64) TensorMap {
  u64 opaque[16];
};

/// As `shared_address`, by the whole warp. The shuffle keeps it in a register: the assembler would otherwise read the
/// block's rank in its cluster again wherever it is used, even at each step of a main loop.
DEVICE u32 held_address(const void* pointer) { return __shfl_sync(~0u, (u32)__cvta_generic_to_shared(pointer), 0); }

DEVICE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Makes new barriers visible to TMA and to the cluster, once the threads have synchronised.
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

/// Arrives, and keeps the phase open until that many bytes have been delivered too.
DEVICE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Waits for the end of the phase of that parity. On a new barrier, parity 1 counts as ended.
DEVICE void wait_for_phase(u32 barrier, u32 parity) {
  u32 has_ended;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(has_ended)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  } while (!has_ended);
}

/// The same place in the shared memory of another block of the cluster.
DEVICE u32 in_block(u32 address, int rank) {
  u32 result;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(result) : "r"(address), "r"(rank));
  return result;
}

DEVICE void arrive_in_cluster(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// `__syncthreads` for the first `kCount` threads of the block.
template <int kCount>
DEVICE void sync_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kCount) : "memory");
}

/// Orders no memory accesses but those that a fence has published.
DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory"); }

/// Delivers 16 bytes to a block of the cluster, and counts them on a barrier there.
DEVICE void send(u32 to, const float* values, u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
      : "memory");
}

DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void prefetch_into_l2(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

DEVICE void prefetch_line(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

/// `kIsLastUse` makes the bytes the first that L2 gives up.
template <bool kIsLastUse>
DEVICE void copy_bytes(u32 to, const void* from, int bytes, u32 barrier) {
  if constexpr (kIsLastUse) {
    asm volatile(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], "
        "policy; }" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
  } else {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
  }
}

/// Copies to the same place in each of the cluster's first `blocks` blocks, and counts on the barrier of each.
DEVICE void multicast_bytes(u32 to, const void* from, int bytes, u32 barrier, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"((u16)((1 << blocks) - 1))
      : "memory");
}

/// What lies outside the matrix arrives as zeros.
DEVICE void tma_load_box(u32 to, const TensorMap& map, int column, int row, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}

/// The same from one of a batch of matrices.
DEVICE void tma_load_box(u32 to, const TensorMap& map, int column, int row, int inner, int outer, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(inner), "r"(outer), "r"(barrier)
      : "memory");
}

/// Walks the windows of a convolution from the one whose corner is at (image, y, x), and copies the pixel at (dy, dx)
/// of each. Padding arrives as zeros.
DEVICE void tma_load_im2col(u32 to, const TensorMap& map, int channel, int x, int y, int image, int dx, int dy,
                            u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"((u16)dx), "h"((u16)dy)
      : "memory");
}

/// The same along one axis.
DEVICE void tma_load_im2col(u32 to, const TensorMap& map, int channel, int x, int image, int dx, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5], {%6};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(image), "r"(barrier), "h"((u16)dx)
      : "memory");
}

/// The same along three.
DEVICE void tma_load_im2col(u32 to, const TensorMap& map, int channel, int x, int y, int z, int image, int dx, int dy,
                            int dz, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier), "h"((u16)dx), "h"((u16)dy),
      "h"((u16)dz)
      : "memory");
}

/// Describes to wgmma a matrix whose rows are `kRowBytes` (32, 64 or 128) long, and swizzled as TMA does
/// it. The swizzle is a function of the address, so the matrix may start at any row.
template <int kRowBytes>
DEVICE u64 describe_matrix(u32 address) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  constexpr u64 kEightRows = 8 * kRowBytes / 16;
  return kSwizzle << 62 | kEightRows << 32 | (address & 0x3ffff) >> 4;
}

/// The description of the matrix that starts that many bytes later.
DEVICE u64 advanced(u64 matrix, int bytes) { return (matrix & 0xffffffff00000000ull) | ((u32)matrix + bytes / 16); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `kPending` committed groups are still running.
template <int kPending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving the use of sums across a wait for the wgmma that writes them, or across its start.
template <int kCount>
DEVICE void pin(float (&sums)[kCount]) {
  FOR_EACH(i, kCount) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int kCount>
DEVICE void pin(int (&sums)[kCount]) {
  FOR_EACH(i, kCount) asm volatile("" : "+r"(sums[i])::"memory");
}

/// Lets wgmma and TMA see what this thread wrote to shared memory, once the threads have synchronised.
DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int kCount>
DEVICE void shrink_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
DEVICE void grow_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// True in one thread of the warp, all of which must call it.
DEVICE bool is_elected() {
  u32 result;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(result));
  return result;
}

}  // namespace kernels
