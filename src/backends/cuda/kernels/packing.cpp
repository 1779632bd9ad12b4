#include "backends/cuda/kernels/packing.h"

#include <algorithm>

namespace temper::cuda {
namespace {

// The column whose weights go where the tensor cores take column `place` from. They give the thread `quad` of each four
// the columns 2 quad and 2 quad + 1 of every eight, and we want those to be `run` neighbours.
int64_t column_at(int64_t place, int64_t run) {
  const int64_t within = place % (4 * run);
  return place - within + within % 8 / 2 * run + within / 8 * 2 + within % 2;
}

// Copies up to `count` elements of a column, stopping at the depth `end`.
void copy_along_depth(const Product& product, int64_t column, int64_t depth, int64_t end, int64_t count,
                      std::uint16_t* to) {
  if (column >= product.columns) return;
  for (int64_t i = 0; i < std::min(count, end - depth); ++i) to[i] = product.weights.at(column, depth + i);
}

}  // namespace

PackedWeights pack_swizzled_tiles(const Product& product, int tile_columns, int tile_depth, int taps) {
  const int64_t chunks = ceil_div(product.channels, tile_depth);
  const int64_t columns = round_up(product.columns, tile_columns);
  const int64_t vectors = tile_depth / 8;
  PackedWeights packed(columns * product.taps() * chunks * tile_depth);
  for (int64_t place = 0; place < columns; ++place) {
    const int64_t column = column_at(place, product.run_for(tile_columns));
    const int64_t row = place % tile_columns;
    // The swizzle flips the number of a vector by the number of its line of 128 bytes.
    const int64_t flip = row * vectors / 8 % vectors;
    for (int64_t tap = 0; tap < product.taps(); ++tap) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const int64_t step = (place / tile_columns * product.taps() + tap) / taps * chunks + chunk;
        std::uint16_t* to = &packed[((step * taps + tap % taps) * tile_columns + row) * tile_depth];
        for (int64_t vector = 0; vector < vectors; ++vector) {
          copy_along_depth(product, column, tap * product.channels + chunk * tile_depth + 8 * vector,
                           (tap + 1) * product.channels, 8, to + 8 * (vector ^ flip));
        }
      }
    }
  }
  return packed;
}

PackedWeights pack_fragments(const Product& product, int tile_columns, int run, int64_t steps, FragmentDepth order) {
  const int64_t columns = round_up(product.columns, tile_columns);
  PackedWeights packed(columns * steps * 16);
  for (int64_t place = 0; place < columns; ++place) {
    const int64_t column = column_at(place, run);
    const int64_t first_fragment = place / tile_columns * steps * (tile_columns / 16) + place % tile_columns / 16;
    std::uint16_t* fragment = &packed[first_fragment * 256 + place % 8 * 32 + place % 16 / 8 * 4];
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t quad = 0; quad < 4; ++quad) {
        std::uint16_t* to = fragment + step * tile_columns * 16 + quad * 8;
        if (order == FragmentDepth::kPixelPerLane) {
          copy_along_depth(product, column, (4 * step + quad) * product.channels, product.depth(), product.channels,
                           to);
        } else {
          copy_along_depth(product, column, 16 * step + 2 * quad, product.depth(), 2, to);
          copy_along_depth(product, column, 16 * step + 2 * quad + 8, product.depth(), 2, to + 2);
        }
      }
    }
  }
  return packed;
}

PackedWeights pack_by_tap(const Product& product) {
  PackedWeights packed;
  for (int tap = 0; tap < product.taps(); ++tap) {
    for (int column = 0; column < product.columns; ++column) packed.push_back(product.weights.at(column, tap));
  }
  return packed;
}

}  // namespace temper::cuda
