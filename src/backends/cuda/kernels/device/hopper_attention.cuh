// Attention on Hopper, by the method of FlashAttention-3.
//
// Blocks are persistent and warp-specialised. A producer warp fills rings of queries, keys and values by TMA. Each of
// `kWarpgroups` consumer warpgroups has 64 queries of the tile, and goes through the keys `kStepKeys` at a time.
// The tensor cores are kept busy during the softmax in two ways:
// - A warpgroup starts the next step's Q K' before this step's P V, and exponentiates the one while the other runs.
// - Ping-pong: the warpgroups take turns to start their MMAs, so that one's softmax overlaps another's GEMMs.
//
// With `kHoldsQueries` the queries are in registers, which spares shared memory's bandwidth: 3% at a head size of 128.
#pragma once

#include "backends/cuda/kernels/device/hopper_attention_producer.cuh"

namespace kernels {

/// Two warpgroups fall into step by themselves, and are 2% faster left alone. More gain 2 to 7% from ping-pong.
constexpr bool kTakesTurns = kWarpgroups > 2;
constexpr int kHeadSteps = divide_up(kHeadSize, 16);
using Scores = float[kStepKeys / 2];
using Weights = u32[kStepKeys / 16][4];
using Sums = float[kSliceSize / 2];

/// The shuffle tells the compiler that the whole warp agrees, which keeps wgmma's descriptors in uniform registers.
DEVICE int uniform(int value) { return __shfl_sync(~0u, value, 0); }

/// A thread of a consumer warpgroup.
struct Consumer {
  const Masks& masks;
  const Sizes& sizes;
  const SharedMemory& shared;
  int warp;
  u32 jobs_done = 0;
  u32 steps_done = 0;
  u32 held_queries[kHeadSteps][4];

  // A warpgroup's turn is a named barrier, at which it meets the warpgroup before it.
  DEVICE void wait_for_turn() const {
    if constexpr (kTakesTurns) asm volatile("bar.sync %0, 256;" ::"r"(1 + warp / 4) : "memory");
  }
  DEVICE void pass_turn() const {
    if constexpr (kTakesTurns) asm volatile("bar.arrive %0, 256;" ::"r"(1 + (warp / 4 + 1) % kWarpgroups) : "memory");
  }

  DEVICE void load_queries() {
    const int lane = threadIdx.x % 32;
    const u32 row = shared.queries().stage(jobs_done) + (16 * warp + lane % 16) * kPanelRowBytes;
    FOR_EACH(k, kHeadSteps) {
      load_matrices(held_queries[k], row + k / 4 * kQueryPanelBytes + ((k % 4 * 2 + lane / 16) ^ lane % 8) * 16);
    }
  }

  DEVICE void start_scores(Scores& scores) const {
    const u64 queries = describe_matrix<128>(shared.queries().stage(jobs_done) + warp / 4 * 64 * kPanelRowBytes);
    const u64 keys = describe_matrix<128>(shared.keys().stage(steps_done));
    wgmma_fence();
    FOR_EACH(k, kHeadSteps) {
      const u64 right = advanced(keys, k / 4 * kKeyPanelBytes + k % 4 * 32);
      if constexpr (kHoldsQueries) {
        multiply(scores, held_queries[k], right, k > 0);
      } else {
        multiply(scores, advanced(queries, k / 4 * kQueryPanelBytes + k % 4 * 32), right, k > 0);
      }
    }
    wgmma_commit();
  }

  /// Of the step before `steps_done`.
  DEVICE void start_sums(Sums& sums, const Weights& weights) const {
    shared.values().wait_until_full(steps_done - 1);
    // The values are N-major, so the descriptor's leading offset is the distance between their panels.
    const u64 values = describe_matrix<128>(shared.values().stage(steps_done - 1)) | kKeyPanelBytes / 16 << 16;
    wgmma_fence();
    FOR_EACH(k, kStepKeys / 16) multiply_across(sums, weights[k], advanced(values, 16 * k * kPanelRowBytes), true);
    wgmma_commit();
  }

  DEVICE void finish_sums(Sums& sums) const {
    wgmma_wait<0>();
    pin(sums);
    shared.values().release(steps_done - 1);
  }

  /// For scores whose MMAs have ended.
  DEVICE void exponentiate(Scores& scores, OnlineSoftmax& softmax, const Job& job, int step) const {
    pin(scores);
    const int entry = kUsesBlockMask ? uniform(threadIdx.x % 32 == 0 ? shared.steps[steps_done % kStages] : 0)
                                     : step * kStepKeys + kHasMask;
    shared.keys().release(steps_done);
    if (step == (kHoldsQueries ? 0 : job.steps - 1)) shared.queries().release(jobs_done);
    const int first_query = job.first_query + 16 * warp;
    const int first_key = entry & ~1;
    const bool is_masked = kHasMask && entry % 2 != 0;
    if (is_masked) scale_and_mask(scores, masks.of_head(job.batch, job.head(), sizes), first_query, first_key, sizes);
    hide_unseen(scores, first_query, first_key, sizes);
    softmax.exponentiate(scores, is_masked ? 1 : kScale, step == 0);
    pin(scores);
  }

  static DEVICE void pack(Weights& weights, const Scores& scores) {
    FOR_EACH(k, kStepKeys / 16) {
      pack_weights(weights[k], scores, k);
      FOR_EACH(i, 4) asm volatile("" : "+r"(weights[k][i]));
    }
  }

  DEVICE void attend(Sums& sums, OnlineSoftmax& softmax, const Job& job) {
    Scores scores;
    Weights weights;
    if constexpr (kHoldsQueries) load_queries();
    shared.keys().wait_until_full(steps_done);
    wait_for_turn();
    start_scores(scores);
    pass_turn();
    wgmma_wait<0>();
    exponentiate(scores, softmax, job, 0);
    pack(weights, scores);
    pin(sums);
    ++steps_done;
    if (job.steps > 1) shared.keys().wait_until_full(steps_done);
#pragma unroll 1
    for (int step = 1; step < job.steps; ++step, ++steps_done) {
      wait_for_turn();
      start_scores(scores);
      start_sums(sums, weights);
      pass_turn();
      wgmma_wait<1>();
      exponentiate(scores, softmax, job, step);
      // The branch also stops the assembler from moving the wait for P V ahead of the exponentials.
      if (step + 1 < job.steps) shared.keys().wait_until_full(steps_done + 1);
      finish_sums(sums);
      softmax.rescale(sums);
      pack(weights, scores);
      pin(sums);
    }
    start_sums(sums, weights);
    finish_sums(sums);
  }

  /// Neighbouring lanes trade pairs, so that the four lanes of a row write a whole sector at a time.
  DEVICE void write(u16* result, Sums& sums, const OnlineSoftmax& softmax, const Job& job) const {
    const int lane = threadIdx.x % 32;
    const bool is_odd = lane % 2 != 0;
    const int columns = kValueSize % kSliceSize == 0 ? kSliceSize : kValueSize - job.first_column();
    FOR_EACH(row, 2) {
      const Normaliser normaliser(softmax.total(row), sizes);
      const int query = job.first_query + 16 * warp + 8 * row + lane / 4;
      const int column = lane % 2 * 8 + lane % 4 / 2 * 4;
      u16* const to = result + ((i64(job.batch) * sizes.queries + query) * sizes.heads + job.head()) * kValueSize +
                      job.first_column() + column;
      const auto pair = [&](int i) {
        return i < kSliceSize / 8 ? normaliser.pair(at(sums, row, 2 * i), at(sums, row, 2 * i + 1)) : 0;
      };
      FOR_EACH(i, divide_up(kSliceSize, 16)) {
        const u32 low = pair(2 * i);
        const u32 high = pair(2 * i + 1);
        const u32 traded = __shfl_xor_sync(~0u, is_odd ? low : high, 1);
        if (query < sizes.queries && 16 * i + column < columns) {
          *reinterpret_cast<Pack<u32, 2>*>(to + 16 * i) = {is_odd ? traded : low, is_odd ? high : traded};
        }
      }
    }
  }

  DEVICE void run(u16* result) {
    if (warp / 4 == kWarpgroups - 1) pass_turn();
#pragma unroll 1
    for (;; ++jobs_done) {
      shared.queries().wait_until_full(jobs_done);
      const Job told = shared.jobs[jobs_done % kQueryStages];
      const Job job{uniform(told.batch), uniform(told.head_slice), uniform(told.first_query), uniform(told.steps)};
      if (job.steps < 0) break;
      Sums sums = {};
      OnlineSoftmax softmax;
      if (job.steps > 0) {
        attend(sums, softmax, job);
      } else {
        shared.queries().release(jobs_done);
      }
      write(result, sums, softmax, job);
    }
    if (warp / 4 == 0) wait_for_turn();  // Takes the last turn that was passed.
  }
};

extern "C" __global__ void __launch_bounds__(128 * (kWarpgroups + 1), 1)
    KERNEL_NAME(const __grid_constant__ TensorMaps maps, const __grid_constant__ Masks masks, Workspace* workspace,
                u16* result, const __grid_constant__ Sizes sizes) {
  extern __shared__ __align__(1024) char memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  constexpr int kConsumerWarps = 4 * kWarpgroups;
  if (threadIdx.x == 0) {
    prefetch_tensor_map(maps.q), prefetch_tensor_map(maps.k), prefetch_tensor_map(maps.v);
    shared.queries().set_up(), shared.keys().set_up(), shared.values().set_up();
    publish_barriers();
  }
  __syncthreads();
  grid_dependency_wait();
  release_dependents();

  const int warp = warp_number();
  if (warp >= kConsumerWarps) {
    if constexpr (kWarpgroups > 1) shrink_registers_to<kProducerRegisters>();
    if (warp == kConsumerWarps) Producer{maps, sizes, workspace, shared}.run();
  } else {
    if constexpr (kWarpgroups > 1) grow_registers_to<kConsumerRegisters>();
    Consumer{masks, sizes, shared, warp}.run(result);
  }
}

}  // namespace kernels
