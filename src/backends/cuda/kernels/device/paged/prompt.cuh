// Flash attention over the pools, for the sequences that have several new tokens, after `append_rows`. A row is a token
// and a head of one group, so the heads share the loads, and each warp has 16 rows. The host defines `kPromptKeys`.
#pragma once

#include "backends/cuda/kernels/device/paged/fma_attention.cuh"
#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

class PromptAttention {
  static constexpr int kKeySteps = divide_up(kKeySize, 16);
  static constexpr int kValueSteps = divide_up(kValueSize, 16);
  // The padding spreads the rows of an ldmatrix over all the banks.
  static constexpr int kKeyPitch = 32 * kKeySteps + 16;
  static constexpr int kValuePitch = 32 * kValueSteps + 16;
  static constexpr int kStageBytes = kPromptKeys * (kKeyPitch + kValuePitch);

 public:
  static constexpr int kSharedBytes = 2 * kStageBytes;

  /// Sequence `s` has the tiles of rows from `first_tile(s)` on. The last ones see the most keys, and start first.
  static DEVICE void run(const PagedParameters& p, char* memory) {
    release_dependents();
    grid_dependency_wait();
    const auto first_tile = [](int sequence, int token) { return int((i64)token * kGroup / kPromptRows) + sequence; };
    const int slot = (gridDim.x - 1 - blockIdx.x) / kKvHeads;
    const int sequence = find_sequence(p, [&](int each, int token) { return first_tile(each, token) <= slot; });
    const Chunk chunk(p, sequence);
    const i64 first_row = (i64)(slot - first_tile(sequence, chunk.first_token)) * kPromptRows;
    if (chunk.count < 2 || first_row < 0 || first_row >= (i64)chunk.count * kGroup) return;
    PromptAttention(p, chunk, first_row, memory).attend();
  }

 private:
  struct Row {
    int token;
    int head;
    int position;
    bool exists;
  };

  struct Repair {
    alignas(16) Element query[kKeySize];
    Partial partial;
  };
  static_assert(sizeof(Repair) * kPagedWarps <= kSharedBytes, "");

  DEVICE PromptAttention(const PagedParameters& p, const Chunk& chunk, int first_row, char* memory)
      : p_(p), chunk_(chunk), first_row_(first_row), memory_(memory) {}

  /// What lies past the last token repeats it.
  DEVICE Row row(int index) const {
    const int in_chunk = (u32)(first_row_ + index) / kGroup, held = lesser(in_chunk, chunk_.count - 1);
    return {chunk_.first_token + held, kv_head_ * kGroup + int((u32)(first_row_ + index) % kGroup),
            chunk_.first_position + held, in_chunk == held};
  }

  DEVICE void attend() {
    const int first_tile = first_key_ / kPromptKeys, last_tile = last_key_ / kPromptKeys;
    fetch(first_tile);
    load_queries();
    const int first_position = row(warp_row_).position, last_position = row(warp_row_ + 15).position;
    for (int tile = first_tile; tile <= last_tile; ++tile) {
      wait_for_copies<0>();
      __syncthreads();
      if (tile < last_tile) fetch(tile + 1);
      const int start = tile * kPromptKeys, last = start + kPromptKeys - 1;
      if (!row(warp_row_).exists || start > last_position || last < first_visible(first_position)) continue;
      add(tile, /*needs_mask=*/last > first_position || start < first_visible(last_position));
    }
    const u32 spoilt = store();
    if (__syncthreads_or(spoilt) && spoilt != 0) repair(spoilt);
  }

  DEVICE u32 stage(int tile) const { return shared_address(memory_) + tile % 2 * kStageBytes; }

  /// Keys that no row sees become zeros.
  DEVICE void fetch(int tile) const {
    constexpr int kSharers = kPagedThreads / kPromptKeys;
    const int key = threadIdx.x / kSharers, position = tile * kPromptKeys + key;
    const bool is_seen = position >= first_key_ && position <= last_key_;
    const i64 pool_row = chunk_.pool_row(p_, lesser(position, last_key_));
    const auto copy_row = [&](u32 to, const Element* from, int size) {
      FOR_EACH(turn, divide_up(2 * divide_up(size, 16), kSharers)) {
        const int channel = 8 * (turn * kSharers + threadIdx.x % kSharers);
        if (channel < 16 * divide_up(size, 16))
          copy_async(to + 2 * channel, from + (channel < size ? channel : 0), is_seen && channel < size);
      }
    };
    copy_row(stage(tile) + key * kKeyPitch, pooled_key(p_, pool_row, kv_head_), kKeySize);
    copy_row(stage(tile) + kPromptKeys * kKeyPitch + key * kValuePitch, pooled_value(p_, pool_row, kv_head_),
             kValueSize);
    commit_copies();
  }

  DEVICE void load_queries() {
    FOR_EACH(half, 2) {
      const Row own = row(warp_row_ + 8 * half + lane_ / 4);
      positions_[half] = own.position;
      const Element* const query = row_of<Element>(p_.q, own.token, own.head);
      f32 turned[4 * kKeySteps];
      FOR_EACH(i, 4 * kKeySteps) {
        const int channel = i / 2 * 8 + lane_ % 4 * 2 + i % 2;
        turned[i] = i / 2 * 8 < kKeySize ? rotated(p_, query, own.token, channel) : 0;
      }
      check_rotated<4 * kKeySteps>(p_, turned);
      FOR_EACH(i, 2 * kKeySteps) queries_[i / 2][i % 2 * 2 + half] = pack_pair(turned[2 * i], turned[2 * i + 1]);
    }
  }

  DEVICE void add(int tile, bool needs_mask) {
    const u32 keys = stage(tile) + (lane_ / 16 * 8 + lane_ % 8) * kKeyPitch + lane_ / 8 % 2 * 16;
    f32 scores[kPromptKeys / 16][8] = {};
    FOR_EACH(step, kKeySteps) FOR_EACH(n, kPromptKeys / 16) {
      u32 matrices[4];
      load_matrices(matrices, keys + 16 * n * kKeyPitch + 32 * step);
      multiply_16x16(scores[n], queries_[step], matrices);
    }
    FOR_EACH(n, kPromptKeys / 16) FOR_EACH(i, 8) scores[n][i] = score_of(scores[n][i]);
    if (needs_mask) {
      FOR_EACH(n, kPromptKeys / 16) FOR_EACH(i, 8) {
        const int key = tile * kPromptKeys + 16 * n + i / 4 * 8 + lane_ % 4 * 2 + i % 2;
        const int position = positions_[i / 2 % 2];
        if (key > position || key < first_visible(position)) scores[n][i] = hidden_score();
      }
    }

    FOR_EACH(half, 2) {
      f32 largest = largest_[half];
      FOR_EACH(n, kPromptKeys / 16) FOR_EACH(i, 4) largest = fmaxf(largest, scores[n][index_in(half, i)]);
      FOR_EACH(bit, 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1 << bit));
      const f32 rescale = quick_exp2(largest_[half] - largest);
      largest_[half] = largest;
      totals_[half] *= rescale;
      FOR_EACH(step, kValueSteps) FOR_EACH(i, 4) sums_[step][index_in(half, i)] *= rescale;
      FOR_EACH(n, kPromptKeys / 16) FOR_EACH(i, 4) {
        f32& score = scores[n][index_in(half, i)];
        totals_[half] += score = quick_exp2(score - largest);
      }
    }

    const u32 values = stage(tile) + kPromptKeys * kKeyPitch + lane_ % 16 * kValuePitch + lane_ / 16 * 16;
    FOR_EACH(n, kPromptKeys / 16) {
      u32 weights[4];
      FOR_EACH(i, 4) weights[i] = pack_pair(scores[n][2 * i], scores[n][2 * i + 1]);
      FOR_EACH(step, kValueSteps) {
        u32 matrices[4];
        load_matrices_transposed(matrices, values + 16 * n * kValuePitch + 32 * step);
        multiply_16x16(sums_[step], weights, matrices);
      }
    }
  }

  /// Where the four sums of one of a lane's two rows are, among the eight of 16 columns.
  static DEVICE constexpr int index_in(int half, int i) { return i / 2 * 4 + 2 * half + i % 2; }

  /// Leaves out the warp's rows that have a NaN, and gives a bit for each.
  DEVICE u32 store() const {
    u32 spoilt = 0;
    FOR_EACH(half, 2) {
      const int index = 8 * half + lane_ / 4;
      const Row own = row(warp_row_ + index);
      f32 total = totals_[half];
      FOR_EACH(bit, 2) total += __shfl_xor_sync(~0u, total, 1 << bit);
      bool has_nan = false;
      FOR_EACH(step, kValueSteps) FOR_EACH(i, 4) has_nan |= isnan(sums_[step][index_in(half, i)]);
      spoilt |= __reduce_or_sync(~0u, own.exists && has_nan ? 1u << index : 0);
      if (!own.exists || (spoilt >> index & 1) != 0) continue;
      const f32 factor = PartialChannel{largest_[half], total, 1}.result(p_, own.head);
      u32* const result = reinterpret_cast<u32*>(result_row(p_, own.token, own.head)) + lane_ % 4;
      FOR_EACH(i, kValueSize / 8) {
        const f32* const pair = &sums_[i / 2][index_in(half, i % 2 * 2)];
        result[4 * i] = pack_pair(pair[0] * factor, pair[1] * factor);
      }
    }
    return spoilt;
  }

  /// An MMA gives NaN for a weight of zero and a value that is not finite, which this row may not even see.
  DEVICE void repair(u32 spoilt) const {
    Repair& own = reinterpret_cast<Repair*>(memory_)[warp_row_ / 16];
    for (; spoilt != 0; spoilt &= spoilt - 1) {
      const Row bad = row(warp_row_ + __ffs(spoilt) - 1);
      for (int at = lane_; at < kKeySize; at += 32)
        assign(own.query[at], rotated(p_, row_of<Element>(p_.q, bad.token, bad.head), bad.token, at));
      __syncwarp();
      FmaAttention<1> attention;
      attention.set_queries(own.query);
      attention.clear();
      for (int start = first_visible(bad.position) / 32 * 32; start <= bad.position; start += 32)
        attention.add(KeyTile(p_, chunk_.pool_row(p_, start), kv_head_, start, bad.position));
      attention.save(&own.partial, 1);
      __syncwarp();
      for (int at = lane_; at < kValueSize; at += 32)
        assign(result_row(p_, bad.token, bad.head)[at], PartialChannel::of(&own.partial, 1, at).result(p_, bad.head));
    }
  }

  const PagedParameters& p_;
  const Chunk& chunk_;
  const int first_row_;
  char* const memory_;
  const int kv_head_ = blockIdx.x % kKvHeads;
  const int lane_ = threadIdx.x % 32;
  const int warp_row_ = 16 * warp_number();
  const int first_key_ = first_visible(row(0).position);
  const int last_key_ = row(kPromptRows - 1).position;

  // A lane has the rows `lane / 4` and `lane / 4 + 8` of its warp.
  u32 queries_[kKeySteps][4];
  int positions_[2];
  f32 largest_[2] = {kLowestScore, kLowestScore};
  f32 totals_[2] = {};
  f32 sums_[kValueSteps][8] = {};
};

}  // namespace kernels
