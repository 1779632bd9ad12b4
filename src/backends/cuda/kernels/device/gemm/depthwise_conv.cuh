// Depthwise convolutions, by FMA in f32. A thread makes `kHeight` by `kWidth` output pixels of `kLanes` channels, and
// neighbouring threads take neighbouring channels.
//
// For a small kernel, one unrolled pass over the patch beneath the pixels serves them all. With `kIsRolled`, the tile
// is one line, and a loop takes the kernel's lines one by one: the code is then as long as a line, whatever the kernel.
#pragma once

#include "backends/cuda/device/elements.cuh"
#include "backends/cuda/kernels/device/gemm/destination.cuh"

namespace kernels {

template <class Shape, class Element, int kHeight, int kWidth, bool kIsRolled, int kThreads, class Output>
struct DepthwiseConv {
  using Sizes = typename Shape::Sizes;
  using Epilogue = typename Output::Epilogue;
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  using Z = typename Shape::Z;

  static constexpr int kLanes = Epilogue::kWidth;
  static constexpr int kWords = kLanes * sizeof(Element) / 4;
  static constexpr int kVectors = Shape::kGroups / kLanes;
  static constexpr int kPixelVectors = Shape::kPixelStride / kLanes;
  static constexpr int kPatchWidth = X::patch(kWidth);
  static constexpr int kSharedBytes = 0;

  using Vector = Pack<u32, kWords>;
  using Line = Vector[kPatchWidth];
  using Sums = float[kHeight][kWidth][kLanes];
  using A = const Vector*;
  using B = const Vector*;

  static DEVICE float lane_of(const Vector& vector, int lane) {
    if constexpr (sizeof(Element) == 4) {
      return __uint_as_float(vector[lane]);
    } else {
      u16 halves[2];
      asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(vector[lane / 2]));
      return widen(Element{halves[lane % 2]});
    }
  }

  /// A small kernel's weights are fetched while the previous kernel runs. Those of a large one would not fit in
  /// registers, and are read as they are used.
  struct Weights {
    static constexpr bool kAreHeld = !kIsRolled && Shape::kTaps * kWords <= 50;

    const Vector* first;
    Vector held[kAreHeld ? Shape::kTaps : 1];

    DEVICE explicit Weights(const Vector* first) : first(first) {
      if constexpr (kAreHeld) FOR_EACH(tap, Shape::kTaps) held[tap] = first[tap * kVectors];
    }
    DEVICE Vector operator[](int tap) const { return kAreHeld ? held[tap] : first[tap * kVectors]; }
  };

  struct Tile {
    int vector;
    int image;
    int z;
    int y;
    int x;

    DEVICE Tile(const Sizes& sizes, u32 number) {
      const u32 across = divide_up(sizes.output_width, kWidth);
      const u32 down = divide_up(sizes.output_height, kHeight);
      vector = number % kVectors;
      x = number / kVectors % across * kWidth;
      y = number / kVectors / across % down * kHeight;
      z = number / kVectors / across / down % sizes.output_depth;
      image = number / kVectors / across / down / sizes.output_depth;
    }

    DEVICE bool has(const Sizes& sizes, int dy, int dx) const {
      return (sizes.output_height % kHeight == 0 || y + dy < sizes.output_height) &&
             (sizes.output_width % kWidth == 0 || x + dx < sizes.output_width);
    }

    /// The output row of a pixel of the tile, or that of its first for one outside.
    DEVICE int row(const Sizes& sizes, int dy, int dx) const {
      const int first = ((image * sizes.output_depth + z) * sizes.output_height + y) * sizes.output_width + x;
      return has(sizes, dy, dx) ? first + dy * sizes.output_width + dx : first;
    }

    /// The line of the patch that is `dz` and `dy` from its corner.
    DEVICE void fetch(Line& line, A images, const Sizes& sizes, int dz, int dy) const {
      const int front = Z::corner(z), top = Y::corner(y), left = X::corner(x);
      const Vector* corner =
          images + ((((i64)image * sizes.depth + front) * sizes.height + top) * sizes.width + left) * kPixelVectors +
          vector;
      const bool is_inside = (u32)(front + dz) < sizes.depth && (u32)(top + dy) < sizes.height;
      FOR_EACH(dx, kPatchWidth) {
        line[dx] = {};
        if (is_inside && (u32)(left + dx) < sizes.width) {
          line[dx] = corner[(((i64)dz * sizes.height + dy) * sizes.width + dx) * kPixelVectors];
        }
      }
    }
  };

  /// Adds a line of the patch, under a line of the kernel, to a line of the tile.
  static DEVICE void add_line(float (&sums)[kWidth][kLanes], const Line& line, const Weights& weights,
                              int kernel_line) {
    FOR_EACH(tap, X::kKernel) {
      const Vector weight = weights[kernel_line * X::kKernel + tap];
      FOR_EACH(x, kWidth) {
        const Vector& pixel = line[x * X::kStride + tap * X::kDilation];
        FOR_EACH(lane, kLanes) sums[x][lane] = fmaf(lane_of(pixel, lane), lane_of(weight, lane), sums[x][lane]);
      }
    }
  }

  static DEVICE void add_patch(Sums& sums, A images, const Sizes& sizes, const Tile& tile, const Weights& weights) {
    Line line;
    if constexpr (kIsRolled) {
#pragma unroll 1
      for (u32 i = 0; i < Z::kKernel * Y::kKernel; ++i) {
        const u32 plane = Z::kKernel > 1 ? i / Y::kKernel : 0;
        tile.fetch(line, images, sizes, plane * Z::kDilation, (i - plane * Y::kKernel) * Y::kDilation);
        add_line(sums[0], line, weights, i);
      }
    } else {
      FOR_EACH(plane, Z::kKernel) FOR_EACH(dy, Y::patch(kHeight)) {
        tile.fetch(line, images, sizes, plane * Z::kDilation, dy);
        FOR_EACH(y, kHeight) {
          const int distance = dy - y * Y::kStride;
          if (distance < 0 || distance % Y::kDilation != 0 || distance / Y::kDilation >= Y::kKernel) continue;
          add_line(sums[y], line, weights, plane * Y::kKernel + distance / Y::kDilation);
        }
      }
    }
  }

  static DEVICE void run(A images, B all_weights, const Sizes& sizes, const Output& output, char* /*memory*/) {
    const Epilogue& epilogue = output.epilogue;
    const Tile tile(sizes, blockIdx.x * kThreads + threadIdx.x);
    if (tile.image >= sizes.images) return;
    const Weights weights(all_weights + tile.vector);
    const int column = tile.vector * kLanes;
    typename Epilogue::Loaded operands[kHeight][kWidth];
    FOR_EACH(y, kHeight) FOR_EACH(x, kWidth) {
      if (x + y > 0 && Epilogue::kConstantsIgnoreRow) {
        operands[y][x] = operands[0][0];
      } else {
        epilogue.load_constants(0, tile.row(sizes, y, x), column, operands[y][x]);
      }
    }
    grid_dependency_wait();
    release_dependents();

    FOR_EACH(y, kHeight)
    FOR_EACH(x, kWidth) epilogue.load_activations(0, tile.row(sizes, y, x), column, operands[y][x]);
    Sums sums = {};
    add_patch(sums, images, sizes, tile, weights);
    FOR_EACH(y, kHeight) FOR_EACH(x, kWidth) {
      if (tile.has(sizes, y, x)) epilogue.finish(0, tile.row(sizes, y, x), column, sums[y][x], operands[y][x]);
    }
  }
};

}  // namespace kernels
