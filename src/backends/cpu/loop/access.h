// Loading and storing tiles: moving their elements between tensors and scratch memory (`Slab`).
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/loop/slab.h"
#include "support/integers.h"

namespace temper::cpu {

/// An address or a guard over a tile: an integer for each element, which is linear in the row and column plus an
/// optional irregular part.
struct Walk {
  int64_t first = 0;
  int64_t per_row = 0;
  int64_t per_column = 0;
  Slab extra;  ///< Of i64, or without data.

  bool is_linear() const { return extra.data == nullptr; }
  bool is_linear_in_rows() const { return is_linear() || extra.is_splat; }
  int64_t at(int64_t row, int64_t column) const {
    const int64_t linear = first + row * per_row + column * per_column;
    // Where a guard fails, the extra part may be anything.
    return is_linear() ? linear : static_cast<int64_t>(linear + extra.row<uint64_t>(row)[column * extra.column_step()]);
  }
};

/// Throws unless `offset + sum of strides[axis] * position[axis]`, each part of that sum and their negatives fit 64
/// bits at every position within `extents`. Walks can then be computed without checks.
void require_no_overflow(int64_t offset, const Ints& strides, const Ints& extents);

struct TileSize {
  int64_t rows = 1;
  int64_t columns = 1;
};

struct Columns {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Where in a row all guards are at least 0. They must be linear in rows.
Columns guarded_columns(std::span<const Walk> guards, int64_t row, int64_t columns);

/// Whether all guards are at least 0: yes or no if the tile's corners show that to be the same throughout.
Truth judge_guards(std::span<const Walk> guards, TileSize size);

/// Elements at which a guard is negative are not read, and become zero.
void load_tile(const void* buffer, const Walk& from, std::span<const Walk> guards, int64_t element_bytes, TileSize size,
               const Slab& to);
void store_tile(const Slab& from, int64_t element_bytes, TileSize size, void* buffer, const Walk& to);
/// Writes a bool for each element.
void test_guards(std::span<const Walk> guards, TileSize size, const Slab& to);

}  // namespace temper::cpu
