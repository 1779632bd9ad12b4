// A warp's online softmax for up to 8 heads of one token, on tensor cores. It has one tile of keys and one of values in
// shared memory, and refills each while it multiplies the other.
//
// The scores are Q K', with a head in each row. That is also the layout of the narrow operand of V' P', whose rows are
// channels, so no sums are wasted on heads 9 to 16.
#pragma once

#include "backends/cuda/kernels/device/paged/cache.cuh"
#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

template <int kQueries>
class MmaAttention {
  static constexpr int kKeySteps = divide_up(kKeySize, 16);
  static constexpr int kValueSteps = divide_up(kValueSize, 16);
  // The padding spreads the rows of an ldmatrix over all the banks.
  static constexpr int kKeyPitch = 32 * kKeySteps + 16;
  static constexpr int kValuePitch = 32 * kValueSteps + 16;

 public:
  static constexpr int kTileKeys = kKeySize + kValueSize <= 128 ? 32 : 16;

  DEVICE MmaAttention() {
    extern __shared__ __align__(16) char tiles[];
    keys_ = tiles + threadIdx.x / 32 * kTileKeys * (kKeyPitch + kValuePitch);
    values_ = keys_ + kTileKeys * kKeyPitch;
  }

  /// Starts to load the tile that is added first.
  DEVICE void fetch(const KeyTile& tile) const {
    fetch_rows<kKeySize>(keys_, tile.keys, tile);
    fetch_rows<kValueSize>(values_, tile.values, tile);
  }

  /// `queries` is [kQueries, kKeySize].
  DEVICE void set_queries(const Element* queries) {
    FOR_EACH(i, 2 * kKeySteps) {
      const bool exists = row() < kQueries && 8 * i < kKeySize;
      queries_[i] = exists ? reinterpret_cast<const u32*>(queries + row() * kKeySize)[4 * i + column()] : 0;
    }
  }

  DEVICE void clear() {
    largest_ = kLowestScore;
    total_ = 0;
    FOR_EACH(step, kValueSteps) FOR_EACH(i, 4) sums_[step][i] = 0;
  }

  /// `next` is added next, unless its `end` is not positive.
  DEVICE void add(const KeyTile& tile, const KeyTile& next) {
    const u32 keys = receive_rows<kKeySize>(keys_, tile.own_key, tile);
    f32 scores[kTileKeys / 16][8] = {};
    FOR_EACH(step, kKeySteps) FOR_EACH(n, kTileKeys / 16) {
      u32 matrices[4];
      load_matrices(matrices, keys + 16 * n * kKeyPitch + 32 * step);
      const u32 queries[4] = {queries_[2 * step], 0, queries_[2 * step + 1], 0};
      multiply_16x16(scores[n], queries, matrices);
    }
    __syncwarp();
    fetch_rows<kKeySize>(keys_, next.keys, next);

    f32 weights[kTileKeys / 4];
    f32 largest = largest_;
    FOR_EACH(i, kTileKeys / 4) {
      const f32 product = scores[i / 4][i / 2 % 2 * 4 + i % 2];
      weights[i] = tile.sees(i / 2 * 8 + 2 * column() + i % 2) ? score_of(product) : hidden_score();
      largest = fmaxf(largest, weights[i]);
    }
    FOR_EACH(bit, 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1 << bit));
    const f32 rescale = quick_exp2(largest_ - largest);
    largest_ = largest;
    total_ *= rescale;
    FOR_EACH(i, 2) {
      const f32 of_head = __shfl_sync(~0u, rescale, 4 * (2 * column() + i));
      FOR_EACH(step, kValueSteps) FOR_EACH(half, 2) sums_[step][2 * half + i] *= of_head;
    }
    FOR_EACH(i, kTileKeys / 4) total_ += weights[i] = quick_exp2(weights[i] - largest);

    const u32 values = receive_rows<kValueSize>(values_, tile.own_value, tile);
    FOR_EACH(n, kTileKeys / 16) {
      u32 pairs[2];
      FOR_EACH(i, 2) pairs[i] = pack_pair(weights[4 * n + 2 * i], weights[4 * n + 2 * i + 1]);
      FOR_EACH(step, kValueSteps) {
        u32 matrices[4];
        load_matrices_transposed(matrices, values + 16 * n * kValuePitch + 32 * step);
        multiply_16x8(sums_[step], matrices, pairs);
      }
    }
    __syncwarp();
    fetch_rows<kValueSize>(values_, next.values, next);
  }

  /// The queries' partials are `stride` apart.
  DEVICE void save(Partial* partials, int stride) const {
    f32 total = total_;
    FOR_EACH(bit, 2) total += __shfl_xor_sync(~0u, total, 1 << bit);
    if (column() == 0 && row() < kQueries) {
      partials[row() * stride].largest = largest_;
      partials[row() * stride].total = total;
    }
    FOR_EACH(step, kValueSteps) FOR_EACH(i, 4) {
      const int query = 2 * column() + i % 2, channel = 16 * step + i / 2 * 8;
      if (query < kQueries && channel < kValueSize) partials[query * stride].sums[channel + row()] = sums_[step][i];
    }
  }

 private:
  static DEVICE int row() { return threadIdx.x % 32 / 4; }
  static DEVICE int column() { return threadIdx.x % 4; }

  /// One group of copies. The query's own row, the rows that it does not see, and any padding become zeros.
  template <int kSize>
  static DEVICE void fetch_rows(char* to, const Element* from, const KeyTile& tile) {
    constexpr u32 kVectors = 2 * divide_up(kSize, 16);
    constexpr bool kIsRegular = 32 % kVectors == 0;
    const u32 lane = threadIdx.x % 32;
    if (tile.end > 0) {
      FOR_EACH(turn, kTileKeys * kVectors / 32) {
        const int key = kIsRegular ? turn * (32 / kVectors) + lane / kVectors : (32 * turn + lane) / kVectors;
        const int vector = kIsRegular ? lane % kVectors : (32 * turn + lane) % kVectors;
        copy_async(shared_address(to) + (key * (kVectors + 1) + vector) * 16,
                   from + (key * kKvHeads * kSize + 8 * vector),
                   (kWindow == 0 || key >= tile.first) && key < tile.end - 1 && 8 * vector < kSize);
      }
    }
    commit_copies();
  }

  /// Waits for the older group of copies, adds the query's own row, and gives this lane's address for ldmatrix.
  template <int kSize>
  static DEVICE u32 receive_rows(char* rows, const Element* own, const KeyTile& tile) {
    constexpr int kPitch = 32 * divide_up(kSize, 16) + 16;
    using Vector = Pack<u32, 4>;
    const u32 lane = threadIdx.x % 32;
    wait_for_copies<1>();
    __syncwarp();
    if (tile.end <= kTileKeys) {
      if (lane < kSize / 8)
        reinterpret_cast<Vector*>(rows + (tile.end - 1) * kPitch)[lane] = reinterpret_cast<const Vector*>(own)[lane];
      __syncwarp();
    }
    return shared_address(rows) + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * 16;
  }

  char* keys_;
  char* values_;
  u32 queries_[2 * kKeySteps];
  f32 largest_;  // Of head `row()`.
  f32 total_;    // Of this lane's keys.
  f32 sums_[kValueSteps][4];
};

}  // namespace kernels
