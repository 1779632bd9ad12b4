#include "backends/cuda/kernels/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace temper::cuda {
namespace {

/// One column of B along the whole of K.
using WeightColumn = std::vector<std::byte>;

// The column whose weights go where the tensor cores take column `place` from. They give the thread `quad` of each four
// the columns 2 quad and 2 quad + 1 of every eight, and we want those to be `run` neighbours.
int64_t column_at(int64_t place, int64_t run) {
  const int64_t within = place % (4 * run);
  return place - within + within % 8 / 2 * run + within / 8 * 2 + within % 2;
}

/// The tap of a transposed convolution that is that tap of that phase, or -1.
int64_t transposed_tap(const Gemm& gemm, int64_t phase, int64_t tap) {
  int64_t result = 0;
  int64_t step = 1;
  for (const ConvAxis* axis : {&gemm.x, &gemm.y, &gemm.z}) {
    const Phases& phases = axis->phases;
    const int64_t inputs_back = (axis->kernel - 1 - tap % axis->kernel) * axis->dilation;
    const int64_t distance = inputs_back * phases.count + phase % phases.count;
    if (distance % phases.dilation != 0 || distance / phases.dilation >= phases.kernel) return -1;
    result += distance / phases.dilation * step;
    step *= phases.kernel;
    phase /= phases.count;
    tap /= axis->kernel;
  }
  return result;
}

template <int kBytes>
void gather_elements(const std::byte* from, int64_t stride_elements, WeightColumn& to) {
  for (size_t i = 0; i < to.size(); i += kBytes) std::memcpy(&to[i], from + i * stride_elements, kBytes);
}

void read_column(const Gemm& gemm, int64_t group, int64_t column, WeightColumn& to) {
  const int64_t element_bytes = gemm.element_bytes();
  const int64_t stride = gemm.b.line_stride.value();
  to.assign(gemm.k() * element_bytes, std::byte{0});
  if (column >= gemm.columns) return;
  if (gemm.b.major == Major::kMN) {
    const std::byte* first = gemm.weights + column * element_bytes;
    if (element_bytes == 1) return gather_elements<1>(first, stride, to);
    return element_bytes == 2 ? gather_elements<2>(first, stride, to) : gather_elements<4>(first, stride, to);
  }
  const int64_t filters = gemm.columns / gemm.phase_count();
  const int64_t filter = column % filters;
  const int64_t own_bytes = gemm.channel_bytes() / gemm.merged_groups;
  const int64_t first_byte = filter / (filters / gemm.merged_groups) * own_bytes;
  const std::byte* from = gemm.weights + (group * filters + filter) * stride * element_bytes;
  for (int64_t tap = 0; tap < gemm.taps(); ++tap) {
    const int64_t source = gemm.is_transposed ? transposed_tap(gemm, column / filters, tap) : tap;
    if (source >= 0) std::memcpy(&to[tap * gemm.channel_bytes() + first_byte], from + source * own_bytes, own_bytes);
  }
}

template <class Function>
void transform_floats(WeightColumn& column, const Function& function) {
  for (size_t i = 0; i < column.size(); i += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &column[i], sizeof(float));
    value = function(value);
    std::memcpy(&column[i], &value, sizeof(float));
  }
}

/// As `split_tf32` in `device/gemm/tf32.cuh`.
float high_part(float value) {
  constexpr auto kLargest = std::bit_cast<float>(0x7f7fe000U);
  const float finite = std::isnan(value) ? 0 : std::clamp(value, -kLargest, kLargest);
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(finite) + 0x1000) & 0xffffe000);
}

/// Calls `visit(tile, place, column)` for each place along N in each tile, with the weights that go there.
template <class Visit>
void for_each_column(const Gemm& gemm, int tile_n, int run, const Visit& visit) {
  const int64_t group_tiles = ceil_div(gemm.columns, tile_n);
  WeightColumn column;
  for (int64_t tile = 0; tile < gemm.tiles_of(tile_n); ++tile) {
    for (int64_t place = 0; place < tile_n; ++place) {
      read_column(gemm, tile / group_tiles, tile % group_tiles * tile_n + column_at(place, run), column);
      // Adding an infinity or a NaN to its high part gives it back, with a NaN's top bit set.
      if (gemm.mma.is_tf32())
        transform_floats(column, [](float x) { return high_part(x) + (std::isfinite(x) ? 0 : x); });
      if (gemm.mma.is_b_scaled) transform_floats(column, [](float x) { return x * Mma::kScale; });
      visit(tile, place, column);
    }
  }
}

/// Copies up to `count` bytes from `first` on, stopping at `end`.
void copy_clipped(const WeightColumn& column, int64_t first, int64_t count, int64_t end, std::byte* to) {
  if (first < end) std::memcpy(to, &column[first], std::min(count, end - first));
}

/// Writes a column into each step of a tile, as `pack_swizzled_tiles` lays them out.
struct SwizzledTiles {
  const Gemm& gemm;
  int tile_n;
  int tile_k;
  int taps;
  int64_t tap_bytes;  ///< In a `WeightColumn`.
  int64_t chunks = ceil_div(gemm.channels, tile_k);
  int64_t parts = gemm.mma.is_split ? 2 : 1;
  int64_t row_bytes = int64_t{tile_k} * gemm.element_bytes();
  PackedWeights packed = PackedWeights(gemm.tiles_of(tile_n) * gemm.taps() * chunks * parts * tile_n * row_bytes);

  void place(int64_t tile, int64_t row, const WeightColumn& column, int part) {
    // The swizzle flips the number of a vector by the number of its line of 128 bytes.
    const int64_t vectors = row_bytes / 16;
    const int64_t flip = row * vectors / 8 % vectors;
    for (int64_t tap = 0; tap < gemm.taps(); ++tap) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const int64_t step = (tile * gemm.taps() + tap) / taps * chunks + chunk;
        std::byte* to = &packed[(((step * taps + tap % taps) * parts + part) * tile_n + row) * row_bytes];
        for (int64_t vector = 0; vector < vectors; ++vector) {
          copy_clipped(column, tap * tap_bytes + chunk * row_bytes + 16 * vector, 16, (tap + 1) * tap_bytes,
                       to + 16 * (vector ^ flip));
        }
      }
    }
  }
};

}  // namespace

PackedWeights pack_swizzled_tiles(const Gemm& gemm, int tile_n, int tile_k, int taps) {
  SwizzledTiles tiles{gemm, tile_n, tile_k, taps, gemm.channel_bytes()};
  for_each_column(gemm, tile_n, gemm.run_for(tile_n), [&](int64_t tile, int64_t row, WeightColumn& column) {
    if (gemm.mma.is_split) {
      WeightColumn low = column;
      transform_floats(low, [](float x) { return x - high_part(x); });
      tiles.place(tile, row, low, 1);
      transform_floats(column, high_part);
    }
    tiles.place(tile, row, column, 0);
  });
  return std::move(tiles.packed);
}

PackedWeights pack_for_registers(const Gemm& gemm, int tile_n, int tile_k) {
  constexpr int kRun = 8;
  WeightColumn permuted(2 * round_up(gemm.channels, 4 * kRun));
  SwizzledTiles tiles{gemm, tile_n, tile_k, 1, std::ssize(permuted)};
  for_each_column(gemm, tile_n, gemm.run_for(tile_n), [&](int64_t tile, int64_t row, WeightColumn& column) {
    column.resize(permuted.size());
    for (int64_t k = 0; 2 * k < std::ssize(permuted); k += 2)
      std::memcpy(&permuted[2 * k], &column[2 * column_at(k, kRun)], 4);
    tiles.place(tile, row, permuted, 0);
  });
  return std::move(tiles.packed);
}

PackedWeights interleave(const PackedWeights& first, const PackedWeights& second, int64_t count) {
  PackedWeights both;
  both.reserve(first.size() + second.size());
  for (int64_t i = 0; i < count; ++i) {
    for (const PackedWeights* from : {&first, &second}) {
      const int64_t piece_bytes = std::ssize(*from) / count;
      both.insert(both.end(), from->begin() + i * piece_bytes, from->begin() + (i + 1) * piece_bytes);
    }
  }
  return both;
}

PackedWeights pack_fragments(const Gemm& gemm, int tile_n, int run, int64_t mmas, FragmentOrder order) {
  constexpr int64_t kFragmentBytes = int64_t{16} * kMmaBytes;
  const int64_t mma_bytes = int64_t{tile_n} * kMmaBytes;
  const int64_t end = int64_t{gemm.k()} * gemm.element_bytes();
  PackedWeights packed(gemm.tiles_of(tile_n) * mmas * mma_bytes);
  for_each_column(gemm, tile_n, run, [&](int64_t tile, int64_t place, const WeightColumn& column) {
    std::byte* first =
        &packed[tile * mmas * mma_bytes + place / 16 * kFragmentBytes + place % 8 * 64 + place % 16 / 8 * 8];
    for (int64_t mma = 0; mma < mmas; ++mma) {
      for (int64_t quad = 0; quad < 4; ++quad) {
        std::byte* to = first + mma * mma_bytes + quad * 16;
        if (order == FragmentOrder::kPixelPerLane) {
          copy_clipped(column, (4 * mma + quad) * gemm.channel_bytes(), gemm.channel_bytes(), end, to);
        } else {
          copy_clipped(column, mma * kMmaBytes + 4 * quad, 4, end, to);
          copy_clipped(column, mma * kMmaBytes + 4 * quad + 16, 4, end, to + 4);
        }
      }
    }
  });
  return packed;
}

PackedWeights pack_rows(const Gemm& gemm, int64_t first_column, int64_t columns, int64_t first_channel,
                        int64_t channels) {
  const int64_t row_bytes = channels * gemm.element_bytes();
  PackedWeights packed(columns * row_bytes);
  WeightColumn column;
  for (int64_t i = 0; i < columns; ++i) {
    read_column(gemm, 0, first_column + i, column);
    copy_clipped(column, first_channel * gemm.element_bytes(), row_bytes, gemm.channel_bytes(), &packed[i * row_bytes]);
  }
  return packed;
}

PackedWeights pack_by_tap(const Gemm& gemm) {
  const int64_t element_bytes = gemm.element_bytes();
  PackedWeights packed(int64_t{gemm.taps()} * gemm.groups * element_bytes);
  WeightColumn column;
  for (int64_t group = 0; group < gemm.groups; ++group) {
    read_column(gemm, group, 0, column);
    for (int64_t tap = 0; tap < gemm.taps(); ++tap)
      std::memcpy(&packed[(tap * gemm.groups + group) * element_bytes], &column[tap * element_bytes], element_bytes);
  }
  return packed;
}

}  // namespace temper::cuda
