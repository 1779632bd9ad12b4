// What the kernels of paged attention share: the table, the pools, the rotary embedding and partial softmaxes.
//
// The host defines the types `Element`, `Angle` and `Sink`; the sizes `kHeads`, `kKvHeads`, `kKeySize`, `kValueSize`,
// `kRotated` and `kWindow`; `kIsInterleaved`, `kHasSinks`, `kScale` and `kSoftCap`; and `kOverflowCheck`, or -1.
#pragma once

#include "backends/cuda/device/checks.cuh"
#include "backends/cuda/device/math.cuh"
#include "backends/cuda/kernels/device/paged/parameters.cuh"

namespace kernels {

constexpr int kGroup = kHeads / kKvHeads;
constexpr float kLog2E = 1.4426950408889634f;
constexpr float kLowestScore = -3.4028234663852886e38f;

DEVICE int within(int value, int low, int high) { return lesser(greater(value, low), high); }

/// The new tokens of one sequence. Whatever the table holds, they exist and its row has blocks for their positions.
struct Chunk {
  int first_token;
  int count;
  int first_position;
  const int* blocks;

  DEVICE Chunk(const PagedParameters& p, int sequence) {
    const int* const row = p.table + (i64)sequence * p.table_width;
    const int length = row[1];
    first_token = sequence;
    count = 1;
    if (p.tokens != p.sequences) {
      const int end = within(row[0], 0, p.tokens);
      first_token = sequence == 0 ? 0 : within(row[-p.table_width], 0, end);
      count = end - first_token;
    }
    const int capacity = (p.table_width - 2) * kPagedBlockTokens;
    if (count > capacity) count = 0;
    first_position = within(length, count, capacity) - count;
    blocks = row + 2;
  }

  /// As the table has it.
  DEVICE int block_at(int position) const { return blocks[(u32)position / kPagedBlockTokens]; }

  /// The row of the pools, which are [rows, kv_heads, size].
  static DEVICE i64 pool_row(const PagedParameters& p, int block, int position) {
    return (i64)within(block, 0, p.blocks - 1) * kPagedBlockTokens + (u32)position % kPagedBlockTokens;
  }
  DEVICE i64 pool_row(const PagedParameters& p, int position) const {
    return pool_row(p, block_at(position), position);
  }
};

/// The last sequence of which `has_begun(sequence, first_token)` holds. The whole warp calls it.
template <class Predicate>
DEVICE int find_sequence(const PagedParameters& p, Predicate has_begun) {
  int found = 0;
  for (int first = 1; first < p.sequences; first += 32) {
    const int sequence = first + threadIdx.x % 32;
    const bool counts = sequence < p.sequences &&
                        has_begun(sequence, within(p.table[(i64)(sequence - 1) * p.table_width], 0, p.tokens));
    found += __popc(__ballot_sync(~0u, counts));
  }
  return found;
}

DEVICE int sequence_of_token(const PagedParameters& p, int token) {
  return find_sequence(p, [&](int, int first_token) { return first_token <= token; });
}

DEVICE Element* pooled_key(const PagedParameters& p, i64 row, int kv_head) {
  return static_cast<Element*>(p.key_pool) + (row * kKvHeads + kv_head) * kKeySize;
}
DEVICE Element* pooled_value(const PagedParameters& p, i64 row, int kv_head) {
  return static_cast<Element*>(p.value_pool) + (row * kKvHeads + kv_head) * kValueSize;
}
DEVICE Element* result_row(const PagedParameters& p, int token, int head) {
  return static_cast<Element*>(p.result) + ((i64)token * kHeads + head) * kValueSize;
}

template <class T>
DEVICE const T* row_of(const PagedRows& rows, int token, int head) {
  return static_cast<const T*>(rows.data) + token * rows.token_stride + head * rows.head_stride;
}

/// One channel of a query or a key under the rotary embedding.
struct Rotation {
  const Element* own;
  const Angle* cos;
  const Angle* sin;
  int to_partner;  ///< Zero for a channel that does not turn.

  static DEVICE Rotation of(const PagedParameters& p, const Element* row, int token, int channel) {
    if (kRotated == 0 || (kRotated < kKeySize && channel >= kRotated)) return {row + channel};
    const bool is_first = kIsInterleaved ? channel % 2 == 0 : channel < kRotated / 2;
    const int distance = kIsInterleaved ? 1 : kRotated / 2;
    return {row + channel, row_of<Angle>(p.cos, token, 0) + channel, row_of<Angle>(p.sin, token, 0) + channel,
            is_first ? distance : -distance};
  }

  DEVICE f32 load() const {
    if (kRotated == 0 || (kRotated < kKeySize && to_partner == 0)) return widen(*own);
    const f32 partner = widen(own[to_partner]);
    return __fmul_rn(widen(*own), widen(*cos)) + __fmul_rn(to_partner > 0 ? -partner : partner, widen(*sin));
  }
};

DEVICE f32 rotated(const PagedParameters& p, const Element* row, int token, int channel) {
  return Rotation::of(p, row, token, channel).load();
}

template <int kCount>
DEVICE void check_rotated(const PagedParameters& p, const f32* values) {
  if (kOverflowCheck >= 0)
    report_if(has_overflow<Overflow::kEither, kCount>(values), static_cast<u64*>(p.status), kOverflowCheck);
}

DEVICE int first_visible(int position) { return kWindow == 0 ? 0 : greater(position - (kWindow - 1), 0); }

/// In powers of two.
DEVICE f32 score_of(f32 product) {
  if constexpr (kSoftCap == 0) {
    return product * (kScale * kLog2E);
  } else {
    return tanhf(product * (kScale / kSoftCap)) * (kSoftCap * kLog2E);
  }
}

DEVICE f32 hidden_score() { return -bit_cast<f32>(u32(float_bits::kInfinity)); }

/// Consecutive keys of one block and one head, of which a query sees those from `first` to `end`. The others are not
/// read. The query's own key is the last, and has rows of its own if it is not in the pool yet.
struct KeyTile {
  const Element* keys;
  const Element* values;
  int first;
  int end;
  const Element* own_key = nullptr;
  const Element* own_value = nullptr;

  /// The tile starts at `start`, which is in that row of the pools, and the query is at `position`.
  DEVICE KeyTile(const PagedParameters& p, i64 row, int kv_head, int start, int position)
      : keys(pooled_key(p, row, kv_head)),
        values(pooled_value(p, row, kv_head)),
        first(first_visible(position) - start),
        end(position + 1 - start) {}

  DEVICE bool sees(int index) const { return (kWindow == 0 || index >= first) && index < end; }
  DEVICE bool is_new(int index) const { return own_key != nullptr && index == end - 1; }
  DEVICE const Element* key(int index) const { return is_new(index) ? own_key : keys + index * (kKvHeads * kKeySize); }
  DEVICE const Element* value(int index) const {
    return is_new(index) ? own_value : values + index * (kKvHeads * kValueSize);
  }
};

/// One query's attention to some of its keys, with weights relative to the largest score.
struct Partial {
  f32 largest;
  f32 total;
  f32 sums[kValueSize];
};

/// One channel of a `Partial`.
struct PartialChannel {
  f32 largest = kLowestScore;
  f32 total = 0;
  f32 sum = 0;

  /// Of `count` partials, in their order. Each multiply-add is spelt out, so that every kernel rounds alike.
  static DEVICE PartialChannel of(const Partial* partials, int count, int channel) {
    constexpr int kAtOnce = 8;
    PartialChannel all;
    for (int first = 0; first < count; first += kAtOnce) {
      PartialChannel parts[kAtOnce];
      FOR_EACH(i, kAtOnce) {
        const Partial& part = partials[first + i < count ? first + i : first];
        parts[i] = {part.largest, part.total, part.sums[channel]};
      }
      f32 largest = all.largest;
      FOR_EACH(i, kAtOnce) largest = fmaxf(largest, parts[i].largest);
      all.rescale(largest);
      FOR_EACH(i, kAtOnce) {
        if (first + i >= count) continue;
        const f32 weight = quick_exp2(parts[i].largest - largest);
        all.total = fmaf(parts[i].total, weight, all.total);
        all.sum = fmaf(parts[i].sum, weight, all.sum);
      }
    }
    return all;
  }

  DEVICE void add(const PartialChannel& part) {
    rescale(fmaxf(largest, part.largest));
    const f32 weight = quick_exp2(part.largest - largest);
    total = fmaf(part.total, weight, total);
    sum = fmaf(part.sum, weight, sum);
  }

  DEVICE void rescale(f32 new_largest) {
    const f32 weight = quick_exp2(largest - new_largest);
    *this = {new_largest, __fmul_rn(total, weight), __fmul_rn(sum, weight)};
  }

  /// Once it covers all the keys.
  DEVICE f32 result(const PagedParameters& p, int head) const {
    PartialChannel all = *this;
    if (kHasSinks) {
      const f32 sink = __fmul_rn(widen(static_cast<const Sink*>(p.sinks)[head]), kLog2E);
      all.rescale(fmaxf(largest, sink));
      all.total += quick_exp2(sink - all.largest);
    }
    return all.total == 0 ? 0 : all.sum / all.total;
  }
};

/// Writes the rows of token `blockIdx.x` to the pools, unless it is its sequence's only one.
DEVICE void append_rows(const PagedParameters& p) {
  release_dependents();
  grid_dependency_wait();
  const int token = blockIdx.x;
  const Chunk chunk(p, sequence_of_token(p, token));
  const int index = token - chunk.first_token;
  if (chunk.count < 2 || index < 0 || index >= chunk.count) return;
  const i64 row = chunk.pool_row(p, chunk.first_position + index);
  for (int at = threadIdx.x; at < kKvHeads * kKeySize; at += kPagedThreads) {
    const f32 key = rotated(p, row_of<Element>(p.k, token, at / kKeySize), token, at % kKeySize);
    check_rotated<1>(p, &key);
    assign(pooled_key(p, row, 0)[at], key);
  }
  for (int at = threadIdx.x; at < kKvHeads * kValueSize; at += kPagedThreads)
    pooled_value(p, row, 0)[at] = row_of<Element>(p.v, token, at / kValueSize)[at % kValueSize];
}

}  // namespace kernels
