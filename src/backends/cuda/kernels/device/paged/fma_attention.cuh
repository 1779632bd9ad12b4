// A warp's online softmax for the heads of one token, without tensor cores: for any type, size and GPU. A lane has one
// key for the scores, and every 32nd channel for the sums.
#pragma once

#include "backends/cuda/kernels/device/paged/cache.cuh"

namespace kernels {

template <int kQueries>
class FmaAttention {
 public:
  static constexpr int kTileKeys = 32;

  DEVICE void fetch(const KeyTile& /*tile*/) const {}

  /// `queries` is [kQueries, kKeySize], at a multiple of 16 bytes.
  DEVICE void set_queries(const Element* queries) { queries_ = queries; }

  DEVICE void clear() {
    FOR_EACH(query, kQueries) {
      largest_[query] = kLowestScore;
      totals_[query] = 0;
      FOR_EACH(i, kLaneChannels) sums_[query][i] = 0;
    }
  }

  DEVICE void add(const KeyTile& tile, const KeyTile& /*next*/) { add(tile); }

  DEVICE void add(const KeyTile& tile) {
    const int lane = threadIdx.x % 32;
    f32 weights[kQueries] = {};
    if (tile.sees(lane)) multiply(weights, tile.key(lane));
    FOR_EACH(query, kQueries) {
      const f32 score = tile.sees(lane) ? score_of(weights[query]) : hidden_score();
      f32 largest = fmaxf(largest_[query], score);
      FOR_EACH(bit, 5) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1 << bit));
      const f32 rescale = quick_exp2(largest_[query] - largest);
      largest_[query] = largest;
      weights[query] = quick_exp2(score - largest);
      totals_[query] = totals_[query] * rescale + weights[query];
      FOR_EACH(i, kLaneChannels) sums_[query][i] *= rescale;
    }
    for (int first = 0; first < kTileKeys && first < tile.end; first += kKeysAtOnce) {
      f32 values[kKeysAtOnce][kLaneChannels];
      FOR_EACH(key, kKeysAtOnce) FOR_EACH(i, kLaneChannels) {
        const bool exists = tile.sees(first + key) && 32 * i + lane < kValueSize;
        values[key][i] = exists ? widen(tile.value(first + key)[32 * i + lane]) : 0;
      }
      FOR_EACH(key, kKeysAtOnce) FOR_EACH(query, kQueries) {
        const f32 weight = __shfl_sync(~0u, weights[query], first + key);
        FOR_EACH(i, kLaneChannels) sums_[query][i] += weight * values[key][i];
      }
    }
  }

  /// The queries' partials are `stride` apart.
  DEVICE void save(Partial* partials, int stride) const {
    const int lane = threadIdx.x % 32;
    FOR_EACH(query, kQueries) {
      Partial& partial = partials[query * stride];
      f32 total = totals_[query];
      FOR_EACH(bit, 5) total += __shfl_xor_sync(~0u, total, 1 << bit);
      if (lane == 0) partial.largest = largest_[query], partial.total = total;
      FOR_EACH(i, kLaneChannels) if (32 * i + lane < kValueSize) partial.sums[32 * i + lane] = sums_[query][i];
    }
  }

 private:
  static constexpr int kLaneChannels = (kValueSize + 31) / 32;
  static constexpr int kKeysAtOnce = kLaneChannels <= 4 ? 8 : 2;
  static constexpr int kVector = kKeySize % 4 == 0 ? 4 : 1;

  DEVICE void multiply(f32 (&products)[kQueries], const Element* key) const {
#pragma unroll 8
    for (int channel = 0; channel < kKeySize; channel += kVector) {
      f32 k[kVector];
      unpack(k, load_pack<kVector>(key + channel));
      FOR_EACH(query, kQueries) {
        f32 q[kVector];
        unpack(q, load_pack<kVector>(queries_ + query * kKeySize + channel));
        FOR_EACH(i, kVector) products[query] += q[i] * k[i];
      }
    }
  }

  const Element* queries_;
  f32 largest_[kQueries];
  f32 totals_[kQueries];  // Of this lane's keys.
  f32 sums_[kQueries][kLaneChannels];
};

}  // namespace kernels
