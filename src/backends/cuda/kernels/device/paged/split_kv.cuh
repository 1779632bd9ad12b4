// Attention of one token to its sequence's keys, which thread blocks share (split-KV). A block has `kBlockHeads` heads
// of one group, so they share the loads. The host defines that; `kPrefetchedRounds`; and `kSharedParts`, the most
// parts that can be combined in shared memory.
#pragma once

#include "backends/cuda/kernels/device/paged/cache.cuh"

namespace kernels {

constexpr int kHeadTiles = (kGroup + kBlockHeads - 1) / kBlockHeads;

/// The tiles of keys that a query sees, and their parts.
template <int kTileKeys>
struct TileParts {
  int first_tile;
  int end_tile;
  int part_tiles;
  int count;

  DEVICE explicit TileParts(int position)
      : first_tile((u32)first_visible(position) / kTileKeys), end_tile((u32)position / kTileKeys + 1) {
    const auto divided_up = [](u32 value, u32 divisor) { return int((value + divisor - 1) / divisor); };
    const int rounds = divided_up(end_tile - first_tile, kPagedWarps);
    const int part_rounds = greater(lesser(divided_up(rounds, KeyParts::kFew), +KeyParts::kLongRounds),
                                    divided_up(rounds, KeyParts::kMost));
    part_tiles = part_rounds * kPagedWarps;
    count = part_rounds == 1 ? rounds : divided_up(rounds, part_rounds);
  }

  DEVICE int begin(int part) const { return first_tile + part * part_tiles; }
  DEVICE int end(int part) const { return lesser(begin(part + 1), end_tile); }
};

/// What one thread block works on. An item is a sequence or a token.
struct Assignment {
  int item;
  int split;
  int kv_head;
  int first_head;
  int heads;

  DEVICE explicit Assignment(u32 splits) {
    const u32 task = blockIdx.x / splits, head_tile = task % kHeadTiles;
    item = task / (kHeadTiles * kKvHeads);
    split = blockIdx.x - task * splits;
    kv_head = task / kHeadTiles % kKvHeads;
    first_head = kv_head * kGroup + head_tile * kBlockHeads;
    heads = kGroup % kBlockHeads == 0 ? kBlockHeads : lesser<int>(kBlockHeads, kGroup - head_tile * kBlockHeads);
  }

  /// [heads, most_parts]
  DEVICE Partial* stored_parts(const PagedParameters& p) const {
    return static_cast<Partial*>(p.partials) + ((i64)item * kHeads + first_head) * p.most_parts;
  }

  /// Calls `visit(head, channel)` for this thread's share of the results.
  template <class Visitor>
  DEVICE void for_each_channel(Visitor visit) const {
#pragma unroll 1
    for (u32 at = threadIdx.x; at < heads * kValueSize; at += kPagedThreads) visit(at / kValueSize, at % kValueSize);
  }

  /// In f32 it adds one part at a time, as `attend_each_token` does, so a token gets the same bits in a prompt as
  /// alone.
  DEVICE void combine(const PagedParameters& p, int token, const Partial* parts, int count) const {
    for_each_channel([&](int head, int channel) {
      const Partial* const own = parts + head * p.most_parts;
      PartialChannel all;
      if constexpr (sizeof(Element) == 4) {
        for (int i = 0; i < count; ++i) all.add({own[i].largest, own[i].total, own[i].sums[channel]});
      } else {
        all = PartialChannel::of(own, count, channel);
      }
      assign(result_row(p, token, first_head + head)[channel], all.result(p, first_head + head));
    });
  }
};

template <class Attention>
class SplitKv {
 public:
  /// For the sequences that have one new token. It writes that token's rows to the pools.
  ///
  /// It reads the table and the pools before the grid dependency wait. No earlier kernel of a run writes them, and the
  /// upload of the table, which is no kernel, ends the chain of dependent launches from the run before.
  static DEVICE void decode(const PagedParameters& p) {
    release_dependents();
    Assignment work(p.splits);
    work.item = sequence_in_turn(p, work.item);
    const Chunk chunk(p, work.item);
    const int position = chunk.first_position;
    const Parts parts(position);
    if (chunk.count != 1 || work.split >= parts.count) return wait_if_first();
    Shared& shared = shared_memory();
    const auto block_of = [&](const Cursor& cursor) {
      return chunk.block_at(lesser(cursor.tile * kTileKeys, position));
    };
    const auto tile_at = [&](const Cursor& cursor, int block) {
      const int start = cursor.tile * kTileKeys;
      KeyTile tile(p, Chunk::pool_row(p, block, start), work.kv_head, start, position);
      tile.own_key = shared.rows + kKeyAt;
      tile.own_value = shared.rows + kValueAt;
      return tile;
    };
    const Cursor first{work.split, parts.begin(work.split) + warp()};
    Cursor ahead = first.next(p, parts);
    int block_ahead = block_of(ahead);
    KeyTile tile = tile_at(first, block_of(first));
    Attention attention;
    attention.fetch(tile);
    prefetch(p, work, chunk, parts, ahead);
    const i64 new_row = chunk.pool_row(p, position);
    Partial* const results = place_for_parts(p, work, shared);
    NewRows rows(p, work, chunk.first_token);
    grid_dependency_wait();

    rows.stage(p, shared);
    __syncthreads();
    attention.set_queries(shared.rows);
    for (int part = work.split; part < parts.count; part += p.splits) {
      attention.clear();
      for (int index = parts.begin(part) + warp(); index < parts.end(part); index += kPagedWarps) {
        const KeyTile next = tile_at(ahead, block_ahead);
        ahead = ahead.next(p, parts);
        if (ahead.tile < parts.end_tile) block_ahead = block_of(ahead);
        attention.add(tile, next);
        tile = next;
      }
      if (part != work.split) __syncthreads();
      merge_warps(attention, work, shared, [&](int head, int channel, const PartialChannel& merged) {
        if (parts.count == 1) return store_result(p, work, chunk.first_token, head, channel, merged);
        Partial& partial = results[head * p.most_parts + part];
        partial.sums[channel] = merged.sum;
        if (channel == 0) partial.largest = merged.largest, partial.total = merged.total;
      });
    }
    const bool combines = parts.count > 1 && wait_for_parts(p, work);
    if (work.split == (parts.count > 1 && p.splits > 1 ? 1 : 0) && work.first_head % kGroup == 0)
      append(p, work, shared, new_row);
    if (combines) work.combine(p, chunk.first_token, results, parts.count);
  }

  /// After `decode`, if its splits were no cluster.
  static DEVICE void combine(const PagedParameters& p) {
    const Assignment work(1);
    release_dependents();
    grid_dependency_wait();
    const Chunk chunk(p, work.item);
    if (chunk.count != 1) return;
    if (const int parts = Parts(chunk.first_position).count; parts > 1)
      work.combine(p, chunk.first_token, work.stored_parts(p), parts);
  }

  /// For each token of the other sequences, after `append_rows`, where tensor cores cannot take them.
  static DEVICE void attend_each_token(const PagedParameters& p) {
    const Assignment work(1);
    release_dependents();
    grid_dependency_wait();
    Shared& shared = shared_memory();
    const int token = work.item;
    const Chunk chunk(p, sequence_of_token(p, token));
    const int index = token - chunk.first_token;
    if (chunk.count < 2 || index < 0 || index >= chunk.count) return;
    NewRows(p, work, token).stage(p, shared);
    __syncthreads();

    const int position = chunk.first_position + index;
    const Parts parts(position);
    Attention attention;
    attention.set_queries(shared.rows);
    constexpr int kTurns = (kBlockHeads * kValueSize + kPagedThreads - 1) / kPagedThreads;
    PartialChannel all[kTurns];
    const auto for_each_turn = [&](auto visit) {
      FOR_EACH(turn, kTurns) {
        const int at = turn * kPagedThreads + threadIdx.x;
        if (at < work.heads * kValueSize) visit(all[turn], at / kValueSize, at % kValueSize);
      }
    };
    for (int part = 0; part < parts.count; ++part) {
      attention.clear();
      for (int tile = parts.begin(part) + warp(); tile < parts.end(part); tile += kPagedWarps)
        attention.add(KeyTile(p, tile_row(p, chunk, parts, tile), work.kv_head, tile * kTileKeys, position));
      __syncthreads();
      attention.save(shared.of_warps(0) + warp(), kPagedWarps);
      __syncthreads();
      for_each_turn([&](PartialChannel& so_far, int head, int channel) {
        so_far.add(PartialChannel::of(shared.of_warps(head), kPagedWarps, channel));
      });
    }
    for_each_turn([&](const PartialChannel& whole, int head, int channel) {
      store_result(p, work, token, head, channel, whole);
    });
  }

 private:
  static constexpr int kTileKeys = Attention::kTileKeys;
  static constexpr int kKeyAt = kBlockHeads * kKeySize;
  static constexpr int kValueAt = kKeyAt + kKeySize;
  using Parts = TileParts<kTileKeys>;

  struct Shared {
    alignas(16) Element rows[kValueAt + kValueSize];  // The queries, the key and the value.
    Partial partials[kBlockHeads * (kPagedWarps + kSharedParts)];

    DEVICE Partial* of_warps(int head) { return partials + head * kPagedWarps; }
    DEVICE Partial* of_parts() { return partials + kBlockHeads * kPagedWarps; }
  };

  static DEVICE Shared& shared_memory() {
    __shared__ Shared shared;
    return shared;
  }

  static DEVICE int warp() { return threadIdx.x / 32; }

  /// Other blocks need not stay, and make room for later ones.
  static DEVICE void wait_if_first() {
    if (blockIdx.x == 0) grid_dependency_wait();
  }

  /// This thread's share of the token's rows.
  struct NewRows {
    static constexpr int kRotatedTurns = (kValueAt + kPagedThreads - 1) / kPagedThreads;
    static constexpr int kValueTurns = (kValueSize + kPagedThreads - 1) / kPagedThreads;
    Rotation rotations[kRotatedTurns];
    const Element* value;

    DEVICE NewRows(const PagedParameters& p, const Assignment& work, int token)
        : value(row_of<Element>(p.v, token, work.kv_head)) {
      FOR_EACH(turn, kRotatedTurns) {
        const int at = turn * kPagedThreads + threadIdx.x, head = at / kKeySize;
        const Element* const row = head < work.heads ? row_of<Element>(p.q, token, work.first_head + head)
                                                     : row_of<Element>(p.k, token, work.kv_head);
        rotations[turn] = Rotation::of(p, row, token, at % kKeySize);
      }
    }

    DEVICE void stage(const PagedParameters& p, Shared& shared) const {
      Element values[kValueTurns];
      FOR_EACH(turn, kValueTurns) values[turn] = value[lesser<int>(turn * kPagedThreads + threadIdx.x, kValueSize - 1)];
      f32 turned[kRotatedTurns];
      FOR_EACH(turn, kRotatedTurns) turned[turn] = rotations[turn].load();
      FOR_EACH(turn, kRotatedTurns)
      if (const int at = turn * kPagedThreads + threadIdx.x; at < kValueAt) assign(shared.rows[at], turned[turn]);
      FOR_EACH(turn, kValueTurns)
      if (const int at = turn * kPagedThreads + threadIdx.x; at < kValueSize) shared.rows[kValueAt + at] = values[turn];
      check_rotated<kRotatedTurns>(p, turned);
    }
  };

  /// A warp's way through its block's parts.
  struct Cursor {
    int part;
    int tile;

    DEVICE Cursor next(const PagedParameters& p, const Parts& parts) const {
      if (tile + kPagedWarps < parts.begin(part + 1) || tile >= parts.end_tile)
        return {part, lesser(tile + kPagedWarps, parts.end_tile)};
      return {part + p.splits, lesser(parts.begin(part + p.splits) + warp(), parts.end_tile)};
    }
  };

  /// What lies past the last tile repeats it.
  static DEVICE i64 tile_row(const PagedParameters& p, const Chunk& chunk, const Parts& parts, int tile) {
    return chunk.pool_row(p, lesser(tile, parts.end_tile - 1) * kTileKeys);
  }

  /// Into L2. A head's rows are scattered through a tile, so each head's block takes a contiguous share of all heads'.
  static DEVICE void prefetch(const PagedParameters& p, const Assignment& work, const Chunk& chunk, const Parts& parts,
                              Cursor cursor) {
#if __CUDA_ARCH__ >= 900
    const auto prefetch_share = [&](const Element* rows, int size) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(rows + work.kv_head * kTileKeys * size),
                   "r"(int(kTileKeys * size * sizeof(Element))));
    };
    if (threadIdx.x % 32 == 0 && work.first_head % kGroup == 0) {
      for (int round = 0; round < kPrefetchedRounds && cursor.tile < parts.end_tile; ++round) {
        const i64 row = tile_row(p, chunk, parts, cursor.tile);
        prefetch_share(pooled_key(p, row, 0), kKeySize);
        prefetch_share(pooled_value(p, row, 0), kValueSize);
        cursor = cursor.next(p, parts);
      }
    }
    __syncwarp();
#endif
  }

  /// Within each 32 sequences, the longest start first.
  static DEVICE int sequence_in_turn(const PagedParameters& p, int turn) {
    if (p.sequences == 1) return turn;
    const int lane = threadIdx.x % 32, first = turn / 32 * 32;
    const bool exists = first + lane < p.sequences;
    const int length = exists ? within(p.table[(i64)(first + lane) * p.table_width + 1], 0, 1 << 25) : -1;
    const int key = length * 32 + (31 - lane);
    int longer = 0;
    FOR_EACH(other, 32) longer += __shfl_sync(~0u, key, other) > key;
    return first + __ffs(__ballot_sync(~0u, longer == turn % 32)) - 1;
  }

  /// No one reads that row of the pools in this kernel. If it can, a block that does not combine writes it.
  static DEVICE void append(const PagedParameters& p, const Assignment& work, const Shared& shared, i64 row) {
    FOR_EACH(turn, (kKeySize + kValueSize + kPagedThreads - 1) / kPagedThreads) {
      const int at = turn * kPagedThreads + threadIdx.x;
      Element* const to =
          at < kKeySize ? pooled_key(p, row, work.kv_head) + at : pooled_value(p, row, work.kv_head) + (at - kKeySize);
      if (at < kKeySize + kValueSize) *to = shared.rows[kKeyAt + at];
    }
  }

  /// The shared memory of the block that combines them, if it is in this kernel and they fit.
  static DEVICE Partial* place_for_parts(const PagedParameters& p, const Assignment& work, Shared& shared) {
    if (p.most_parts > kSharedParts || (p.splits > 1 && !p.is_cluster)) return work.stored_parts(p);
#if __CUDA_ARCH__ >= 900
    if (p.splits > 1) {  // That block must have started.
      asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
      return static_cast<Partial*>(__cluster_map_shared_rank(shared.of_parts(), 0));
    }
#endif
    return shared.of_parts();
  }

  template <class Visitor>
  static DEVICE void merge_warps(const Attention& attention, const Assignment& work, Shared& shared, Visitor visit) {
    attention.save(shared.of_warps(0) + warp(), kPagedWarps);
    __syncthreads();
    work.for_each_channel([&](int head, int channel) {
      visit(head, channel, PartialChannel::of(shared.of_warps(head), kPagedWarps, channel));
    });
  }

  static DEVICE void store_result(const PagedParameters& p, const Assignment& work, int token, int head, int channel,
                                  const PartialChannel& all) {
    assign(result_row(p, token, work.first_head + head)[channel], all.result(p, work.first_head + head));
  }

  /// Whether this block is to combine them. A block that has exited counts as arrived.
  static DEVICE bool wait_for_parts(const PagedParameters& p, const Assignment& work) {
    if (p.splits == 1) {
      __syncthreads();
      return true;
    }
#if __CUDA_ARCH__ >= 900
    if (p.is_cluster) {
      asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
      return work.split == 0;
    }
#endif
    return false;
  }
};

}  // namespace kernels
