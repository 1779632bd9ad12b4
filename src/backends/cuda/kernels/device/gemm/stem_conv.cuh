// Convolutions of images with at most four channels, such as a network's first.
//
// A block keeps its weights in shared memory and takes tiles of `kHeight` by `kWidth` output pixels until none are
// left. The patch of the image under a tile goes to shared memory, from where each thread picks its words of A. Pixels
// of 16-bit elements are widened to four channels on their way: an MMA then takes four taps, a pixel from each thread.
#pragma once

#include "backends/cuda/kernels/device/gemm/tile_writer.cuh"
#include "backends/cuda/kernels/device/gemm/warp_mma.cuh"

namespace kernels {

template <int kBytes>
struct UnsignedOf {
  using Type = u32;
};
template <>
struct UnsignedOf<2> {
  using Type = u16;
};

template <class Tile, class Mma, int kWidth, int kThreads, class Output>
struct StemConv {
  using Shape = typename Tile::Shape;
  using Sizes = typename Tile::Sizes;
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  using Z = typename Shape::Z;
  static constexpr bool kHasFloats = Shape::kElementBytes == 4;
  using Element = typename UnsignedOf<Shape::kElementBytes>::Type;
  using A = const Element*;
  using B = const Fragment*;

  static constexpr int kHeight = Tile::kM / kWidth;
  static constexpr int kChannels = Shape::kChannels;
  static constexpr int kSteps = kHasFloats ? divide_up(Shape::kTaps * kChannels, 8) : divide_up(Shape::kTaps, 4);
  static constexpr int kPixelWords = kHasFloats ? kChannels : 2;
  static constexpr int kWeightFragments = kSteps * Tile::kN / 16 * 32;

  // The patch has a plane for each tap along z.
  static constexpr int kPatchWidth = X::patch(kWidth);
  static constexpr int kPlanePixels = Y::patch(kHeight) * kPatchWidth;
  static constexpr int kPatchPixels = Z::kKernel * kPlanePixels;
  static constexpr int kThreadPixels = divide_up(kPatchPixels, kThreads);

  /// A slab is 16 neighbours in one line of the tile.
  static constexpr int kLineSlabs = kWidth / 16;
  static constexpr int kSlabs = kHeight * kLineSlabs / (kThreads / 32);

  using Writer = TileWriter<Output, kSlabs, Tile::kN, 32>;

  struct SharedMemory {
    Fragment weights[kWeightFragments];
    u32 patch[kPixelWords * kPatchPixels];
  };
  static constexpr int kSharedBytes = sizeof(SharedMemory);

  /// Where a word of a pixel is in the patch. Pairs of 16-bit channels lie apart: the tensor cores want them in
  /// registers that are not neighbours, and after one load of both, the assembler moves them again for every MMA.
  static DEVICE int place_of(int pixel, int word) {
    return kHasFloats ? pixel * kChannels + word : word * kPatchPixels + pixel;
  }

  static DEVICE Pixel first_pixel(const Sizes& sizes, u32 tile) {
    const u32 across = divide_up(sizes.output_width, kWidth);
    const u32 down = divide_up(sizes.output_height, kHeight);
    const u32 plane = tile / across / down;
    return {plane / sizes.output_depth, plane % sizes.output_depth, tile / across % down * kHeight,
            tile % across * kWidth};
  }

  /// A thread's pixels of a patch, on their way from memory.
  struct PatchPart {
    Element elements[kThreadPixels][kChannels];

    DEVICE void fetch(A images, const Sizes& sizes, const Pixel& first) {
      const Element* image = images + (i64)first.image * sizes.image_pixels * kChannels;
      FOR_EACH(i, kThreadPixels) {
        const u32 pixel = i * kThreads + threadIdx.x;
        const u32 plane = Z::kKernel > 1 ? pixel / kPlanePixels : 0;
        const u32 z = Z::corner(first.z) + plane * Z::kDilation;
        const u32 y = Y::corner(first.y) + (pixel - plane * kPlanePixels) / kPatchWidth;
        const u32 x = X::corner(first.x) + pixel % kPatchWidth;
        const bool is_inside = pixel < kPatchPixels && z < sizes.depth && y < sizes.height && x < sizes.width;
        const Element* from = image + (i64)((z * sizes.height + y) * sizes.width + x) * kChannels;
        FOR_EACH(channel, kChannels) elements[i][channel] = is_inside ? from[channel] : 0;
      }
    }

    DEVICE void store(SharedMemory& shared) const {
      FOR_EACH(i, kThreadPixels) {
        u32 words[kPixelWords] = {};
        FOR_EACH(channel, kChannels) {
          const int byte = channel * Shape::kElementBytes;
          words[byte / 4] |= (u32)elements[i][channel] << byte % 4 * 8;
        }
        const u32 pixel = i * kThreads + threadIdx.x;
        if (pixel < kPatchPixels) FOR_EACH(word, kPixelWords) shared.patch[place_of(pixel, word)] = words[word];
      }
    }
  };

  static DEVICE int line_of(int slab) { return (threadIdx.x / 32 * kSlabs + slab) / kLineSlabs; }
  static DEVICE int position_of(int row) {
    return (threadIdx.x / 32 * kSlabs + row / 2) % kLineSlabs * 16 + Writer::row_in_slab(row, threadIdx.x % 32);
  }

  static DEVICE void multiply_tile(const SharedMemory& shared, typename Writer::Sums& sums) {
    const u32 lane = threadIdx.x % 32;
    // Floats have more steps, whose offsets would not fit in registers.
    constexpr int kUnroll = kHasFloats ? 1 : kSteps;
#pragma unroll kUnroll
    for (int step = 0; step < kSteps; ++step) {
      u32 words[kSlabs][4];
      FOR_EACH(half, 2) {  // Of the MMA's K.
        const u32 k = 8 * step + 4 * half + lane % 4;
        const u32 wanted = kHasFloats ? k / kChannels : 4 * step + lane % 4;
        const u32 tap = min(wanted, Shape::kTaps - 1u);
        const u32 plane = Z::kKernel > 1 ? tap / (Y::kKernel * X::kKernel) : 0;
        const int offset = plane * kPlanePixels + (tap / X::kKernel - plane * Y::kKernel) * Y::kDilation * kPatchWidth +
                           tap % X::kKernel * X::kDilation;
        FOR_EACH(row, Writer::kRows) {
          const int pixel = line_of(row / 2) * Y::kStride * kPatchWidth + position_of(row) * X::kStride + offset;
          const u32 word = shared.patch[place_of(pixel, kHasFloats ? k % kChannels : half)];
          words[row / 2][row % 2 + 2 * half] = step + 1 < kSteps || wanted < Shape::kTaps ? word : 0;
        }
      }
      typename Mma::A a[kSlabs];
      FOR_EACH(slab, kSlabs) a[slab] = Mma::prepare(words[slab]);
      FOR_EACH(pair, Tile::kN / 16) {
        const Fragment b = shared.weights[(step * Tile::kN / 16 + pair) * 32 + lane];
        FOR_EACH(slab, kSlabs) multiply_fragment<Mma>(sums[slab] + 8 * pair, a[slab], b);
      }
    }
  }

  static DEVICE void run(A images, B weights, const Sizes& sizes, const Output& output, char* memory) {
    SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
    for (int i = threadIdx.x; i < kWeightFragments; i += kThreads) {
      copy_async(shared_address(&shared.weights[i]), weights + blockIdx.y * kWeightFragments + i);
    }
    commit_copies();
    const u32 tiles = sizes.images * sizes.output_depth * divide_up(sizes.output_height, kHeight) *
                      divide_up(sizes.output_width, kWidth);
    grid_dependency_wait();
    release_dependents();

    PatchPart part;
    part.fetch(images, sizes, first_pixel(sizes, blockIdx.x));
    wait_for_copies<0>();
    for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const Pixel first = first_pixel(sizes, tile);
      const int plane = first.image * sizes.output_depth + first.z;
      Writer writer;
      FOR_EACH(row, Writer::kRows) {
        const int y = first.y + line_of(row / 2);
        const int x = first.x + position_of(row);
        const bool is_inside = y < sizes.output_height && x < sizes.output_width;
        writer.rows[row] = is_inside ? (plane * sizes.output_height + y) * sizes.output_width + x : -1;
      }
      writer.fetch_constants(output, blockIdx.y * Tile::kN, threadIdx.x % 32);
      writer.fetch_activations(output);
      part.store(shared);
      __syncthreads();
      if (tile + gridDim.x < tiles) part.fetch(images, sizes, first_pixel(sizes, tile + gridDim.x));
      typename Writer::Sums sums = {};
      multiply_tile(shared, sums);
      __syncthreads();
      writer.finish(output, sums);
    }
  }
};

}  // namespace kernels
