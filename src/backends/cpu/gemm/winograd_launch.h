// Convolutions by Winograd's F(m x m, 3 x 3), which takes (m + 2)^2 multiplications for m^2 outputs in place of 9 m^2,
// or by F(m, 3) along one axis.
#pragma once

#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/winograd_tiles.h"

namespace temper::cpu {

struct WinogradVariant {
  int m = 4;
  int64_t block_tiles = 0;
  bool is_shared = false;  ///< Whether the threads work on one block together.
  /// If so the weights are those of `transformed_packing`, and otherwise of `tap_packing`.
  bool stores_weights = true;
};

/// `pieces` outlives the launch.
std::unique_ptr<Launch> make_winograd_launch(const PackedLaunch::Setting& setting, const WindowPieces& pieces,
                                             const WinogradVariant& variant);

}  // namespace temper::cpu
