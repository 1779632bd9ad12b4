// Weights in the order in which the kernels read them. What lies past the last column or channel is zero.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cuda/kernels/product.h"

namespace temper::cuda {

using PackedWeights = std::vector<std::uint16_t>;

/// For wgmma: [column tile][kernel row][group of `taps`][chunk of channels][tap][column][`tile_depth` channels], with
/// each tile swizzled as the copy engine would have done it.
PackedWeights pack_swizzled_tiles(const Product& product, int tile_columns, int tile_depth, int taps);

enum class FragmentDepth : std::uint8_t {
  kInOrder,      ///< As `ldmatrix` gives the left operand.
  kPixelPerLane  ///< Each tap has four channels, and is one thread's share of a step.
};

/// For mma.sync: [column tile][`steps` of 16 along the depth][16 columns][lane][the lane's 8 elements].
PackedWeights pack_fragments(const Product& product, int tile_columns, int run, int64_t steps, FragmentDepth order);

/// [tap][column], for a product with one channel to a group.
PackedWeights pack_by_tap(const Product& product);

}  // namespace temper::cuda
