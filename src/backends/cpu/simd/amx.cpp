#include "backends/cpu/simd/amx.h"

#include <algorithm>
#include <array>

#include "backends/cpu/machine.h"

namespace temper::cpu {

#ifdef __x86_64__
namespace {

// The registers: sums are 0 to 3 in row-major order, then come two for the rows and two for the panel.
constexpr int kUpperRows = 4;
constexpr int kLowerRows = 5;
constexpr int kLeftColumns = 6;
constexpr int kRightColumns = 7;
constexpr int64_t kElementBytes = sizeof(float);
constexpr int64_t kTileLineBytes = kTileSide * kElementBytes;

void configure_tiles(const TileShape& shape) {
  struct alignas(64) {
    std::array<std::uint8_t, 16> header = {1};  // The palette.
    std::array<std::uint16_t, 16> row_bytes = {};
    std::array<std::uint8_t, 16> rows = {};
  } config;
  const auto set = [&](int tile, int64_t rows, int64_t columns) {
    config.rows[tile] = static_cast<std::uint8_t>(rows);
    config.row_bytes[tile] = static_cast<std::uint16_t>(columns * kElementBytes);
  };
  for (int tile = 0; tile < kUpperRows; ++tile) set(tile, tile < 2 ? shape.upper_rows : shape.lower_rows, kTileSide);
  set(kUpperRows, shape.upper_rows, shape.step_depth);
  set(kLowerRows, shape.lower_rows, shape.step_depth);
  set(kLeftColumns, shape.step_depth, kTileSide);
  set(kRightColumns, shape.step_depth, kTileSide);
  asm volatile("ldtilecfg %0" : : "m"(config));
}

void release_tiles() { asm volatile("tilerelease"); }

// A panel that passes through L1 leaves the rows there for the next one. On an Emerald Rapids that gains a tenth.
enum class Caching : bool { kKeep, kPassThrough };

template <int kTile, Caching kCaching = Caching::kKeep>
void load_tile(const float* from, int64_t stride_bytes) {
  if constexpr (kCaching == Caching::kPassThrough) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride_bytes), "i"(kTile) : "memory");
  } else {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride_bytes), "i"(kTile) : "memory");
  }
}

template <int kTile>
float* sums_of_tile(const TileGemm& gemm) {
  return gemm.sums + kTile / 2 * kTileSide * gemm.sum_stride + kTile % 2 * kTileSide;
}

template <int kTile>
void start_sums(const TileGemm& gemm) {
  if (gemm.accumulates) return load_tile<kTile>(sums_of_tile<kTile>(gemm), gemm.sum_stride * kElementBytes);
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
void add_tile_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0"
               :
               : "i"(kTile), "i"(kUpperRows + kTile / 2), "i"(kLeftColumns + kTile % 2));
}

template <int kTile>
void store_sums(const TileGemm& gemm) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)"
               :
               : "r"(sums_of_tile<kTile>(gemm)), "r"(gemm.sum_stride * kElementBytes), "i"(kTile)
               : "memory");
}

template <bool kHasLower, bool kHasRight>
void multiply_block(const TileGemm& gemm) {
  const int64_t row_bytes = gemm.row_stride * kElementBytes;
  const int64_t panel_row_bytes = gemm.panel_stride * kElementBytes;
  const int64_t panel_step = gemm.step_depth * gemm.panel_stride;
  const float* const upper = gemm.rows;
  const int64_t to_lower = kTileSide * gemm.row_stride;
  const float* panel = gemm.panel;
  const std::byte* const fetched = gemm.fetch_ahead.data();
  const size_t fetch_bytes = gemm.fetch_ahead.size();
  const size_t fetch_step = fetch_bytes / gemm.step_offsets.size() + 1;
  size_t fetched_bytes = 0;
  size_t due_bytes = 0;

  start_sums<0>(gemm);
  if (kHasRight) start_sums<1>(gemm);
  if (kHasLower) start_sums<2>(gemm);
  if (kHasLower && kHasRight) start_sums<3>(gemm);
  for (const int64_t offset : gemm.step_offsets) {
    load_tile<kUpperRows>(upper + offset, row_bytes);
    load_tile<kLeftColumns, Caching::kPassThrough>(panel, panel_row_bytes);
    add_tile_product<0>();
    due_bytes = std::min(due_bytes + fetch_step, fetch_bytes);
    for (; fetched_bytes < due_bytes; fetched_bytes += kTileLineBytes)
      __builtin_prefetch(fetched + fetched_bytes, 0, 2);
    if (kHasRight) {
      load_tile<kRightColumns, Caching::kPassThrough>(panel + kTileSide, panel_row_bytes);
      add_tile_product<1>();
    }
    if (kHasLower) {
      load_tile<kLowerRows>(upper + to_lower + offset, row_bytes);
      add_tile_product<2>();
      if (kHasRight) add_tile_product<3>();
    }
    panel += panel_step;
  }
  store_sums<0>(gemm);
  if (kHasRight) store_sums<1>(gemm);
  if (kHasLower) store_sums<2>(gemm);
  if (kHasLower && kHasRight) store_sums<3>(gemm);
}

void multiply_tiles(const TileGemm& gemm) {
  const bool has_right = gemm.columns > kTileSide;
  if (gemm.row_count <= kTileSide)
    return (has_right ? multiply_block<false, true> : multiply_block<false, false>)(gemm);
  (has_right ? multiply_block<true, true> : multiply_block<true, false>)(gemm);
}

constexpr TileUnit kAmx{configure_tiles, multiply_tiles, release_tiles};

}  // namespace

const TileUnit* find_amx() { return has_bf16_tiles() ? &kAmx : nullptr; }
#else
const TileUnit* find_amx() { return nullptr; }
#endif

Tiles::~Tiles() {
  if (shape_ != TileShape()) unit_.release();
}

void Tiles::multiply(const TileGemm& gemm) {
  // A block of one tile's height leaves the lower ones unused, whatever their size.
  const TileShape shape{std::min(gemm.row_count, kTileSide),
                        gemm.row_count > kTileSide ? gemm.row_count - kTileSide : kTileSide, gemm.step_depth};
  if (shape != shape_) unit_.configure(shape_ = shape);
  unit_.multiply(gemm);
}

}  // namespace temper::cpu
