// GEMMs of bf16 on Intel's AMX. As in `GemmKernels::multiply_bf16_pairs`, each f32 element of an operand stands for two
// bf16 that are adjacent along K, and subnormal numbers are taken for zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace temper::cpu {

/// A tile register has this many rows, each of this many elements.
inline constexpr int64_t kTileSide = 16;
/// Four tiles of sums stay in registers, as a square.
inline constexpr int64_t kTileBlockSide = 2 * kTileSide;

/// Up to `kTileBlockSide` rows times as many columns of a panel. Strides are in elements.
struct TileGemm {
  const float* rows = nullptr;
  int64_t row_count = 0;
  int64_t row_stride = 0;
  /// K goes in steps of up to `kTileSide` elements. Step `i` starts at `step_offsets[i]` in each row.
  std::span<const int64_t> step_offsets;
  int64_t step_depth = kTileSide;
  const float* panel = nullptr;  ///< [K, columns]
  int64_t panel_stride = 0;
  int64_t columns = 0;  ///< Whole vectors.
  float* sums = nullptr;
  int64_t sum_stride = 0;
  bool accumulates = false;
  std::span<const std::byte> fetch_ahead;  ///< Brought into L2 meanwhile.
};

/// What the registers are configured for: the rows of the upper and the lower tiles, and the depth of a step.
struct TileShape {
  int64_t upper_rows = 0;
  int64_t lower_rows = 0;
  int64_t step_depth = 0;

  bool operator==(const TileShape&) const = default;
};

/// The instructions. Tests put a model of them here.
struct TileUnit {
  void (*configure)(const TileShape& shape);
  void (*multiply)(const TileGemm& gemm);
  void (*release)();
};

/// Null unless the processor has AMX for bf16, and the system lets this process use it. It needs AVX-512.
const TileUnit* find_amx();

/// One thread's use of the tile registers. Other libraries configure them too, so no foreign code may run on the thread
/// while this lives.
class Tiles {
 public:
  explicit Tiles(const TileUnit& unit) : unit_(unit) {}
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles();

  void multiply(const TileGemm& gemm);

 private:
  const TileUnit& unit_;
  TileShape shape_;
};

}  // namespace temper::cpu
