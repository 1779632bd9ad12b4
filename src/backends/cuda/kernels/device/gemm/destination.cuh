// Where the elements of a GEMM go: a destination maps a row and a padded column of the GEMM to those of the epilogue.
#pragma once

#include "backends/cuda/kernels/device/gemm/repair.cuh"

namespace kernels {

struct Place {
  int row;  ///< Negative if it lies outside.
  int column;
  bool has_column;
};

template <class Tile>
struct DenseDestination {
  using Shape = typename Tile::Shape;
  using Sizes = typename Tile::Sizes;

  static DEVICE Place place(const Sizes&, int row, int column) {
    if (Shape::kColumns % Tile::kN == 0) return {row, column, true};
    if (Shape::kGroups == 1) return {row, column, column < Shape::kColumns};
    constexpr u32 kPadded = Tile::kGroupTiles * Tile::kN;
    const int within = column % kPadded;
    return {row, (int)(column / kPadded) * Shape::kColumns + within, within < Shape::kColumns};
  }
};

/// One axis of a transposed convolution: phase `p` of position `i` is output `i * Stride + p - Crop`.
template <int Stride = 1, int Crop = 0>
struct Phases {
  static constexpr u32 kCount = Stride;
  static DEVICE u32 output(u32 position, u32 phase) { return position * Stride + phase % kCount - Crop; }
};

/// For a transposed convolution, whose GEMM has a group's output channels once for each phase of the strides. It
/// interleaves the phases, and drops what the padding cuts off.
template <class Tile, class X, class Y = Phases<>, class Z = Phases<>>
struct PhaseDestination {
  using Shape = typename Tile::Shape;
  using Sizes = typename Tile::Sizes;

  static DEVICE Place place(const Sizes& sizes, int row, int column) {
    constexpr u32 kPadded = Tile::kGroupTiles * Tile::kN;
    constexpr u32 kChannels = Shape::kColumns / (X::kCount * Y::kCount * Z::kCount);
    const u32 group = Shape::kGroups > 1 ? column / kPadded : 0;
    const u32 within = column - group * kPadded;
    const u32 phase = within / kChannels;
    const Pixel pixel = Pixel::of_row(sizes, row, sizes.output_width);
    const u32 x = X::output(pixel.x, phase);
    const u32 y = Y::output(pixel.y, phase / X::kCount);
    const u32 z = Z::output(pixel.z, phase / X::kCount / Y::kCount);
    const bool is_inside = row >= 0 && x < sizes.full_width && y < sizes.full_height && z < sizes.full_depth;
    const int full_row = ((pixel.image * sizes.full_depth + z) * sizes.full_height + y) * sizes.full_width + x;
    return {is_inside ? full_row : -1, (int)(group * kChannels + within % kChannels),
            kPadded == Shape::kColumns || within < Shape::kColumns};
  }
};

/// A generated epilogue behind a destination. Its functions take the GEMM's rows and columns; a negative row, and any
/// other point that the destination drops, is not stored. A thread hands it runs of `Run` neighbouring columns.
template <class GeneratedEpilogue, class Destination, int Run, class Repair = NoRepair>
struct GemmOutput {
  using Epilogue = GeneratedEpilogue;
  using Sum = typename Epilogue::Accumulator;
  using Loaded = typename Epilogue::Loaded;
  using Result = typename Epilogue::Result;
  using Sizes = typename Destination::Sizes;
  static constexpr int kRun = Run;
  static constexpr bool kIsMeasured = Epilogue::kReturnsResult;  ///< See `TileWriter::measure`.
  static constexpr bool kRepairsNans = Repair::kIsNeeded;

  const Epilogue& epilogue;
  const Sizes& sizes;
  UnpackedOperands unpacked;
  int batch = 0;

  DEVICE GemmOutput in_batch(int number) const { return {epilogue, sizes, unpacked, number}; }

  // A point that is dropped loads the operands of one that is not, which costs less than a branch.
  DEVICE void load_constants(int row, int column, Loaded& loaded) const {
    const Place place = Destination::place(sizes, row, column);
    epilogue.load_constants(batch, max(place.row, 0), place.has_column ? place.column : 0, loaded);
  }

  DEVICE void load_activations(int row, int column, Loaded& loaded) const {
    const Place place = Destination::place(sizes, row, column);
    epilogue.load_activations(batch, max(place.row, 0), place.has_column ? place.column : 0, loaded);
  }

  /// Returns what the epilogue does.
  DEVICE auto finish(int row, int column, const Sum (&sums)[Epilogue::kWidth], const Loaded& loaded,
                     ReluWatch& watch) const {
    const Place place = Destination::place(sizes, row, column);
    if (place.row >= 0 && place.has_column) return epilogue.finish(batch, place.row, place.column, sums, loaded, watch);
    if constexpr (kIsMeasured) return Result{};
  }

  /// Stores a run again, with sums from `Repair`.
  DEVICE void repair(int row, int first_column) const {
#pragma unroll 1
    for (int column = first_column; column < first_column + Run; column += Epilogue::kWidth) {
      const Place place = Destination::place(sizes, row, column);
      if (place.row < 0 || !place.has_column) continue;
      Sum sums[Epilogue::kWidth] = {};
#pragma unroll 1
      for (int lane = 0; lane < Epilogue::kWidth; ++lane) {
        const Sum sum = Repair::sum(unpacked, sizes, row, column + lane);
        FOR_EACH(i, Epilogue::kWidth) sums[i] = i == lane ? sum : sums[i];
      }
      epilogue(batch, place.row, place.column, sums);
    }
  }
};

}  // namespace kernels
