// A GEMM's constant weights in the order in which the kernels read them. What lies past the last column or channel of a
// group is zero, and so is what joins merged groups, or a phase to a tap that it never meets.
#pragma once

#include <cstddef>
#include <vector>

#include "backends/cuda/kernels/gemm.h"

namespace temper::cuda {

using PackedWeights = std::vector<std::byte>;

/// For wgmma: [N tile][set of `taps`][chunk of `tile_k` channels][tap][part of a split float][column][channel], with
/// each matrix swizzled as TMA would have done it.
PackedWeights pack_swizzled_tiles(const Gemm& gemm, int tile_n, int tile_k, int taps);
/// The same for a matrix of 16 bits whose A is in registers, where a thread has runs of eight channels.
PackedWeights pack_for_registers(const Gemm& gemm, int tile_n, int tile_k);

/// For each of `count` equal pieces, that of `first` and then that of `second`.
PackedWeights interleave(const PackedWeights& first, const PackedWeights& second, int64_t count);

enum class FragmentOrder : std::uint8_t {
  kPlain,        ///< K is as `ldmatrix` gives A.
  kPixelPerLane  ///< Each tap has four channels, and is one thread's share of an MMA.
};

/// For mma.sync: [N tile][`mmas` along K][16 columns][lane][the lane's 16 bytes].
PackedWeights pack_fragments(const Gemm& gemm, int tile_n, int run, int64_t mmas, FragmentOrder order);

/// [column][channel], for those ranges of a matrix.
PackedWeights pack_rows(const Gemm& gemm, int64_t first_column, int64_t columns, int64_t first_channel,
                        int64_t channels);

/// [tap][group], for a GEMM with one channel and one column to a group. Floats keep all their bits.
PackedWeights pack_by_tap(const Gemm& gemm);

}  // namespace temper::cuda
