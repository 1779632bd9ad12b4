// A block of `inverted_bottleneck.cuh`: its tile, the patch beneath that, and where each lies in shared memory.
//
// A chunk's weights are one piece: the expansion's fragments, the depthwise taps as f32, the projection's fragments.
#pragma once

#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

constexpr int kThreads = 32 * kWarps;
constexpr int kChunks = divide_up(kChannels, kChunk);
constexpr int kPatchHeight = (kTileHeight - 1) * kStrideY + (kKernelY - 1) * kDilationY + 1;
constexpr int kPatchWidth = (kTileWidth - 1) * kStrideX + (kKernelX - 1) * kDilationX + 1;
constexpr int kPatchPixels = kPatchHeight * kPatchWidth;
constexpr int kTilePixels = kTileHeight * kTileWidth;
constexpr bool kExchangesSums = kProjects && kSplits > 1;

// The rows of shared memory are padded so that neither ldmatrix nor an epilogue's stores meet a bank twice.
constexpr int kInputRowBytes = divide_up(kInputChannels, 16) * 32 + 16;
constexpr int kTileRowBytes = 2 * kChunk + 16;
constexpr int kPatchRowBytes = kConvolves ? 2 * kChunk + (kChunk % 32 == 0 ? 32 : 0) : kTileRowBytes;

/// A warp's share of a product of `Rows` rows in shared memory by packed fragments. A thread has runs of four columns.
template <int Rows, int Columns, int Depth, int kRowBytes, int kColumnWarps>
struct WarpProduct {
  static constexpr int kAllSlabs = divide_up(Rows, 16);
  static constexpr int kAllGroups = divide_up(Columns, 16);
  static constexpr int kSteps = divide_up(Depth, 16);
  static constexpr int kRowWarps = kWarps / kColumnWarps;
  static constexpr int kSlabs = divide_up(kAllSlabs, kRowWarps);
  static constexpr int kGroups = divide_up(kAllGroups, kColumnWarps);
  static constexpr int kABytes = kAllSlabs * 16 * kRowBytes;
  static constexpr int kBBytes = kSteps * kAllGroups * 512;

  float sums[kSlabs][kGroups][8] = {};

  static DEVICE int slab(int i) { return i * kRowWarps + threadIdx.x / 32 / kColumnWarps; }
  static DEVICE int group(int j) { return j * kColumnWarps + threadIdx.x / 32 % kColumnWarps; }
  static DEVICE bool has_slab(int i) {
    return (kWarps % kColumnWarps == 0 || threadIdx.x < 32 * kRowWarps * kColumnWarps) &&
           ((i + 1) * kRowWarps <= kAllSlabs || slab(i) < kAllSlabs);
  }
  static DEVICE bool has_group(int j) { return (j + 1) * kColumnWarps <= kAllGroups || group(j) < kAllGroups; }
  static DEVICE int row(int i, int half) { return 16 * slab(i) + 8 * half + threadIdx.x % 32 / 4; }
  static DEVICE int column(int j) { return 16 * group(j) + threadIdx.x % 4 * 4; }

  template <class Epilogue>
  DEVICE void start(const Epilogue& epilogue, const typename Epilogue::Loaded (&operands)[kGroups]) {
    FOR_EACH(j, kGroups) {
      float run[4];
      epilogue.start(operands[j], run);
      // With a value of its own in each register, all slabs' first MMAs can read the same four.
      FOR_EACH(i, kSlabs)
      FOR_EACH(n, 8) sums[i][j][n] = n % 4 < 2 ? run[n / 4 * 2 + n % 2] : run[n / 4 * 2 + n % 2] + 0.0F;
    }
  }

  DEVICE void add(u32 a, const char* b) {
    const int lane = threadIdx.x % 32;
    FOR_EACH(step, kSteps) {
      Pack<u32, 4> weights[kGroups];
      FOR_EACH(j, kGroups) {
        const int fragment = step * kAllGroups + (has_group(j) ? group(j) : 0);
        weights[j] = reinterpret_cast<const Pack<u32, 4>*>(b)[32 * fragment + lane];
      }
      FOR_EACH(i, kSlabs) {
        if (!has_slab(i)) continue;
        u32 rows[4];
        load_matrices(rows, a + (16 * slab(i) + lane % 16) * kRowBytes + 32 * step + lane / 16 * 16);
        FOR_EACH(j, kGroups) multiply_16x16(sums[i][j], rows, weights[j].lanes);
      }
    }
  }

  DEVICE void gather(int i, int half, int j, float (&run)[4]) const {
    FOR_EACH(lane, 4) run[lane] = sums[i][j][lane / 2 * 4 + 2 * half + lane % 2];
  }
};

// The expansion only has rows for the window of the patch that can lie inside the image.
using Expansion = WarpProduct<kWindowHeight * kWindowWidth, kChunk, kInputChannels, kInputRowBytes, kExpandingWarps>;
using Projection = WarpProduct<kTilePixels, kOutputChannels, kChunk, kTileRowBytes, kProjectingWarps>;

constexpr int kTapsAt = kExpands ? Expansion::kBBytes : 0;
constexpr int kProjectionAt = kTapsAt + (kConvolves ? kKernelY * kKernelX * kChunk * 4 : 0);
constexpr int kWeightBytes = kProjectionAt + (kProjects ? Projection::kBBytes : 0);

constexpr int kRowRuns = kOutputChannels / 4;
constexpr int kShare = divide_up(kTilePixels * kRowRuns, kSplits);  // The runs that a block of a cluster finishes.

constexpr int kInputAt = kStages * kWeightBytes;
constexpr int kPatchAt = kInputAt + (kExpands ? Expansion::kABytes : 0);
constexpr int kPatchEnd = kPatchAt + (kPatchPixels + 1) * kPatchRowBytes;
constexpr int kTileAt = kConvolves ? kPatchEnd : kPatchAt;
constexpr int kPartialsAt = kPatchEnd + (kConvolves && kProjects ? Projection::kABytes : 0);
constexpr int kBarrierAt = kPartialsAt + (kExchangesSums ? kSplits * kShare * 16 : 0);
static_assert(kBarrierAt + 8 <= kSharedBytes, "the host sizes shared memory");

struct Block {
  const Sizes& sizes;
  char* memory;
  int rank;
  int image;
  int y;  ///< Of the tile's first pixel.
  int x;
  int first_chunk;
  int end_chunk;

  DEVICE Block(const Sizes& sizes, char* memory) : sizes(sizes), memory(memory) {
    const u32 across = divide_up(sizes.output_width, kTileWidth);
    const u32 down = divide_up(sizes.output_height, kTileHeight);
    const u32 tile = blockIdx.x / kSplits;
    rank = blockIdx.x % kSplits;
    x = tile % across * kTileWidth;
    y = tile / across % down * kTileHeight;
    image = tile / across / down;
    first_chunk = rank * kChunks / kSplits;
    end_chunk = (rank + 1) * kChunks / kSplits;
  }

  DEVICE u32 shared(int offset) const { return shared_address(memory) + offset; }
  DEVICE int top() const { return y * kStrideY - kPadY; }
  DEVICE int left() const { return x * kStrideX - kPadX; }

  /// The input pixel at a place in the patch, or -1.
  DEVICE int input_row(int dy, int dx) const {
    const bool is_inside = (u32)(top() + dy) < sizes.height && (u32)(left() + dx) < sizes.width;
    return is_inside ? (image * sizes.height + top() + dy) * sizes.width + left() + dx : -1;
  }

  /// The same for a row of the expansion, along with its pixel of the patch.
  DEVICE int window_row(u32 row, int& patch_pixel) const {
    const int dy = row / kWindowWidth + max(-top(), 0);
    const int dx = row % kWindowWidth + max(-left(), 0);
    patch_pixel = dy * kPatchWidth + dx;
    return row < kWindowHeight * kWindowWidth && dy < kPatchHeight && dx < kPatchWidth ? input_row(dy, dx) : -1;
  }

  DEVICE bool has_output(int dy, int dx) const {
    return (sizes.output_height % kTileHeight == 0 || y + dy < sizes.output_height) &&
           (sizes.output_width % kTileWidth == 0 || x + dx < sizes.output_width);
  }

  /// The output pixel at a place in the tile, or -1.
  DEVICE int output_row(int dy, int dx) const {
    return has_output(dy, dx) ? (image * sizes.output_height + y + dy) * sizes.output_width + x + dx : -1;
  }
  DEVICE int output_row(u32 pixel) const {
    return pixel < kTilePixels ? output_row(pixel / kTileWidth, pixel % kTileWidth) : -1;
  }

  DEVICE int weights_at(int chunk) const { return (u32)(chunk - first_chunk) % kStages * kWeightBytes; }

  DEVICE void request_weights(const char* weights, int chunk) const {
    if (chunk < end_chunk) {
      const char* from = weights + (i64)chunk * kWeightBytes;
      FOR_EACH(round, divide_up(kWeightBytes, 16 * kThreads)) {
        const int at = 16 * (round * kThreads + threadIdx.x);
        if (at < kWeightBytes) copy_async(shared(weights_at(chunk) + at), from + at);
      }
    }
    commit_copies();
  }

  DEVICE void request_patch(const Element* input, int chunk) const {
    constexpr u32 kVectors = kChunk / 8;
    FOR_EACH(round, divide_up(kWindowHeight * kWindowWidth * kVectors, kThreads)) {
      const u32 i = round * kThreads + threadIdx.x;
      int pixel;
      const int row = window_row(i / kVectors, pixel);
      const int channel = chunk * kChunk + i % kVectors * 8;
      if (row >= 0 && channel < kChannels) {
        copy_async(shared(kPatchAt + pixel * kPatchRowBytes + i % kVectors * 16),
                   input + (i64)row * kPixelStride + channel);
      }
    }
  }

  /// What is never written afterwards is the convolution's padding.
  DEVICE void clear_patch() const {
    if (input_row(0, 0) >= 0 && input_row(kPatchHeight - 1, kPatchWidth - 1) >= 0) return;
    for (int at = kPatchAt + 16 * threadIdx.x; at < kPatchEnd; at += 16 * kThreads)
      *reinterpret_cast<Pack<u32, 4>*>(memory + at) = {};
  }
};

}  // namespace kernels
