// A depthwise convolution with the pointwise one before it (`kExpands`), the one after it (`kProjects`), or both.
// Without `kConvolves` it is two GEMMs back to back, whose rows are one line of pixels.
//
// A block makes a tile of output pixels, and takes the depthwise channels in chunks. For each chunk it expands the
// patch beneath the tile on the tensor cores, convolves it by FMA, and adds the projection to sums that stay in
// registers. What lies between the layers is rounded as it would be in memory, but only reaches shared memory.
// `kSplits` blocks share a tile's chunks; under a projection they are a cluster, and add up their sums in a fixed
// order.
#pragma once

#include "backends/cuda/device/checks.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"
#include "backends/cuda/kernels/device/inverted_bottleneck_block.cuh"

namespace kernels {

DEVICE bool has_channel(int channel) { return kChannels % kChunk == 0 || channel < kChannels; }

/// Keeps the compiler from putting off the computation of a value until after a wait.
DEVICE void settle(int& value) { asm volatile("" : "+r"(value)); }

/// The expansion has no branches: a row that is no pixel of the image is zeros, and goes to a spare pixel of the patch.
template <class Epilogue>
struct Expander {
  static constexpr u32 kVectors = kInputRowBytes / 16 - 1;
  static constexpr int kAllVectors = Expansion::kAllSlabs * 16 * kVectors;
  static constexpr int kRounds = divide_up(kAllVectors, kThreads);

  typename Epilogue::Loaded operands[Expansion::kGroups];
  int places[Expansion::kSlabs][2];  ///< In shared memory, of this thread's first run in each of its rows.

  DEVICE explicit Expander(const Block& block) {
    FOR_EACH(i, Expansion::kSlabs) FOR_EACH(half, 2) {
      int pixel;
      const bool is_inside = block.window_row(Expansion::row(i, half), pixel) >= 0;
      places[i][half] = kPatchAt + (is_inside ? pixel : kPatchPixels) * kPatchRowBytes + 2 * Expansion::column(0);
      if (kExpands && kChunks == kSplits) settle(places[i][half]);
    }
  }

  /// Waits for the kernel before, and then starts to copy.
  static DEVICE void request_window(const Block& block, const Element* input) {
    constexpr int kMostSettled = 8;
    int rows[kRounds];
    FOR_EACH(round, kRounds) {
      const u32 i = round * kThreads + threadIdx.x;
      int pixel;
      rows[round] =
          kInputChannels % 16 == 0 || i % kVectors * 8 < kInputChannels ? block.window_row(i / kVectors, pixel) : -1;
      if (round < kMostSettled) settle(rows[round]);
    }
    grid_dependency_wait();
    FOR_EACH(round, kRounds) {
      const u32 i = round * kThreads + threadIdx.x;
      if (kAllVectors % kThreads != 0 && i >= kAllVectors) break;
      const i64 offset = rows[round] >= 0 ? (i64)rows[round] * kPixelStride + i % kVectors * 8 : 0;
      copy_async(block.shared(kInputAt + i / kVectors * kInputRowBytes + i % kVectors * 16), input + offset,
                 rows[round] >= 0);
    }
    commit_copies();
  }

  static DEVICE int channel(int chunk, int j) {
    const int own = chunk * kChunk + Expansion::column(j);
    return kChannels % kChunk == 0 && Expansion::has_group(j) ? own : min(own, kChannels - 4);
  }

  DEVICE void fetch_constants(const Epilogue& epilogue, int chunk) {
    FOR_EACH(j, Expansion::kGroups) epilogue.load_constants(0, 0, channel(chunk, j), operands[j]);
  }

  DEVICE void run(const Block& block, const Epilogue& epilogue, int chunk, ReluWatch& watch) {
    Expansion product;
    product.start(epilogue, operands);
    product.add(block.shared(kInputAt), block.memory + block.weights_at(chunk));
    FOR_EACH(i, Expansion::kSlabs) FOR_EACH(half, 2) FOR_EACH(j, Expansion::kGroups) {
      if (!Expansion::has_slab(i) || !Expansion::has_group(j)) continue;
      int pixel;
      const int row = max(block.window_row(Expansion::row(i, half), pixel), 0);
      float run[4];
      product.gather(i, half, j, run);
      Element* const to = reinterpret_cast<Element*>(block.memory + places[i][half]) + 16 * j * kExpandingWarps;
      epilogue.finish(0, row, channel(chunk, j), run, operands[j], watch, to);
    }
  }
};

/// A thread has a pair of channels, and takes strips of `kStripHeight` by `kStripWidth` pixels of the tile.
template <class Epilogue>
struct Convolver {
  static constexpr int kPairs = kChunk / 2;
  static constexpr int kStripsAcross = kTileWidth / kStripWidth;
  static constexpr int kStrips = kTileHeight / kStripHeight * kStripsAcross;
  static constexpr int kStripsAtOnce = kThreads / kPairs;
  static constexpr int kLines = (kStripHeight - 1) * kStrideY + (kKernelY - 1) * kDilationY + 1;
  static constexpr int kLineWidth = (kStripWidth - 1) * kStrideX + (kKernelX - 1) * kDilationX + 1;
  using Pair = Pack<float, 2>;
  using Sums = float[kStripHeight][kStripWidth][2];

  typename Epilogue::Loaded operands;

  static DEVICE int lane() { return threadIdx.x % kPairs * 2; }

  DEVICE void fetch_constants(const Epilogue& epilogue, int chunk) {
    epilogue.load_constants(0, 0, min(chunk * kChunk + lane(), kChannels - 2), operands);
  }

  static DEVICE void convolve(Sums& sums, const char* corner, const Pair* taps) {
    FOR_EACH(line, kLines) {
      float pixels[kLineWidth][2];
      FOR_EACH(dx, kLineWidth) {
        const u32 pair = *reinterpret_cast<const u32*>(corner + (line * kPatchWidth + dx) * kPatchRowBytes);
        FOR_EACH(i, 2) pixels[dx][i] = element_of(pair, i);
      }
      FOR_EACH(y, kStripHeight) {
        const int distance = line - y * kStrideY;
        if (distance < 0 || distance % kDilationY != 0 || distance / kDilationY >= kKernelY) continue;
        FOR_EACH(tap, kKernelX) {
          const Pair weight = taps[(distance / kDilationY * kKernelX + tap) * kPairs];
          FOR_EACH(x, kStripWidth) FOR_EACH(i, 2) {
            sums[y][x][i] = fmaf(pixels[x * kStrideX + tap * kDilationX][i], weight[i], sums[y][x][i]);
          }
        }
      }
    }
  }

  DEVICE void run(const Block& block, const Epilogue& epilogue, int chunk, ReluWatch& watch) {
    if (kThreads % kPairs != 0 && threadIdx.x >= kStripsAtOnce * kPairs) return;
    const int channel = chunk * kChunk + lane();
    const Pair* taps = reinterpret_cast<const Pair*>(block.memory + block.weights_at(chunk) + kTapsAt) + lane() / 2;
#pragma unroll 1
    for (u32 strip = threadIdx.x / kPairs; strip < kStrips; strip += kStripsAtOnce) {
      const int top = strip / kStripsAcross * kStripHeight;
      const int left = strip % kStripsAcross * kStripWidth;
      const int corner = top * kStrideY * kPatchWidth + left * kStrideX;
      char* const first = block.memory + kTileAt + (top * kTileWidth + left) * kTileRowBytes + 2 * lane();
      const auto place = [&](int y, int x) { return first + (y * kTileWidth + x) * kTileRowBytes; };
      if (!has_channel(channel)) {
        if constexpr (kProjects)
          FOR_EACH(y, kStripHeight) FOR_EACH(x, kStripWidth) * reinterpret_cast<u32*>(place(y, x)) = 0;
        continue;
      }
      Sums sums;
      FOR_EACH(y, kStripHeight) FOR_EACH(x, kStripWidth) epilogue.start(operands, sums[y][x]);
      convolve(sums, block.memory + kPatchAt + corner * kPatchRowBytes + 2 * lane(), taps);
      FOR_EACH(y, kStripHeight) FOR_EACH(x, kStripWidth) {
        const int row = block.output_row(top + y, left + x);
        if (block.has_output(top + y, left + x)) {
          epilogue.load_activations(0, row, channel, operands);
          if constexpr (kProjects) {
            epilogue.finish(0, row, channel, sums[y][x], operands, watch, reinterpret_cast<Element*>(place(y, x)));
          } else {
            epilogue.finish(0, row, channel, sums[y][x], operands, watch);
          }
        }
      }
      if (kStrips <= kStripsAtOnce) break;
    }
  }
};

template <class Epilogue>
DEVICE void finish_projection(const Block& block, const Epilogue& epilogue, Projection& product, u32 weights) {
  typename Epilogue::Loaded operands[Projection::kSlabs][2][Projection::kGroups];
  FOR_EACH(i, Projection::kSlabs) FOR_EACH(half, 2) FOR_EACH(j, Projection::kGroups) {
    const int row = max(block.output_row(Projection::row(i, half)), 0);
    const int column = min(Projection::column(j), kOutputChannels - 4);
    if (i + half == 0) epilogue.load_constants(0, 0, column, operands[0][0][j]);
    operands[i][half][j].constants = operands[0][0][j].constants;
    epilogue.load_activations(0, row, column, operands[i][half][j]);
  }
  product.add(block.shared(kTileAt), block.memory + weights);
  ReluWatch watch;
  FOR_EACH(i, Projection::kSlabs) FOR_EACH(half, 2) FOR_EACH(j, Projection::kGroups) {
    const int row = block.output_row(Projection::row(i, half));
    if (row < 0 || !Projection::has_slab(i) || Projection::column(j) >= kOutputChannels) continue;
    float run[4];
    product.gather(i, half, j, run);
    epilogue.finish(0, row, Projection::column(j), run, operands[i][half][j], watch);
  }
  epilogue.report(watch);
}

/// Each block of the cluster receives everyone's sums for its share of the tile's runs.
template <class Epilogue>
DEVICE void finish_split_projection(const Block& block, const Epilogue& epilogue, Projection& product, u32 weights) {
  constexpr int kRounds = divide_up(kShare, kThreads);
  const int share = clamped(kTilePixels * kRowRuns - block.rank * kShare, 0, kShare);
  const u32 barrier = block.shared(kBarrierAt);
  if (threadIdx.x == 0) arrive_expecting(barrier, kSplits * share * 16);
  typename Epilogue::Loaded operands[kRounds];
  FOR_EACH(round, kRounds) {
    const u32 number = block.rank * kShare + round * kThreads + threadIdx.x;
    const int row = max(block.output_row(number / kRowRuns), 0);
    epilogue.load_constants(0, row, number % kRowRuns * 4, operands[round]);
    epilogue.load_activations(0, row, number % kRowRuns * 4, operands[round]);
  }
  product.add(block.shared(kTileAt), block.memory + weights);
  FOR_EACH(i, Projection::kSlabs) FOR_EACH(half, 2) FOR_EACH(j, Projection::kGroups) {
    const int pixel = Projection::row(i, half);
    if (pixel >= kTilePixels || !Projection::has_slab(i) || Projection::column(j) >= kOutputChannels) continue;
    float run[4];
    product.gather(i, half, j, run);
    const u32 number = pixel * kRowRuns + Projection::column(j) / 4;
    const u32 place = block.shared(kPartialsAt + (block.rank * kShare + number % kShare) * 16);
    send(in_block(place, number / kShare), run, in_block(barrier, number / kShare));
  }
  wait_for_phase(barrier, 0);
  ReluWatch watch;
  FOR_EACH(round, kRounds) {
    const int slot = round * kThreads + threadIdx.x;
    const u32 number = block.rank * kShare + slot;
    const int row = block.output_row(number / kRowRuns);
    if (slot >= share || row < 0) continue;
    float run[4] = {};
    FOR_EACH(source, kSplits) {
      const auto part = load_shared_floats(block.shared(kPartialsAt + (source * kShare + slot) * 16));
      FOR_EACH(lane, 4) run[lane] += part[lane];
    }
    epilogue.finish(0, row, number % kRowRuns * 4, run, operands[round], watch);
  }
  epilogue.report(watch);
}

/// The block's warps, without its ballast.
DEVICE void sync_workers() { sync_threads<32 * kWarps>(); }

/// The epilogue of a layer that is not there.
struct Absent {
  struct Loaded {};
};

template <class Expand, class Depthwise, class Project>
DEVICE void run_block(const Element* input, const char* weights, const Sizes& sizes, const Expand& expand,
                      const Depthwise& depthwise, const Project& project) {
  extern __shared__ __align__(1024) char memory[];
  if (threadIdx.x >= 32 * kWarps) {
    if constexpr (kExchangesSums) sync_cluster();
    return idle_as_ballast();
  }
  const Block block(sizes, memory);
  Expander<Expand> expander(block);
  Convolver<Depthwise> convolver;
  FOR_EACH(stage, kStages) block.request_weights(weights, block.first_chunk + stage);
  if constexpr (kExpands) expander.fetch_constants(expand, block.first_chunk);
  if constexpr (kConvolves) convolver.fetch_constants(depthwise, block.first_chunk);
  block.clear_patch();
  if constexpr (kExchangesSums) {
    if (threadIdx.x == 0) init_barrier(block.shared(kBarrierAt), 1), publish_barriers();
    sync_workers();
    sync_cluster();
  } else if constexpr (!kExpands) {
    sync_workers();
  }
  if constexpr (kExpands) {
    expander.request_window(block, input);
  } else {
    grid_dependency_wait();
  }
  release_dependents();
  if constexpr (kExpands) wait_for_copies<0>(), sync_workers();

  Projection projection;
  ReluWatch expand_watch;
  ReluWatch depthwise_watch;
#pragma unroll 1
  for (int chunk = block.first_chunk;;) {
    const bool is_last = kChunks == kSplits || chunk + 1 == block.end_chunk;
    if constexpr (kExpands) {
      expander.run(block, expand, chunk, expand_watch);
      if (!is_last) expander.fetch_constants(expand, chunk + 1);
    } else {
      block.request_patch(input, chunk);
      commit_copies();
      wait_for_copies<0>();
    }
    sync_workers();
    if (kStages * kSplits < kChunks && chunk > block.first_chunk) block.request_weights(weights, chunk + kStages - 1);
    if constexpr (kConvolves) convolver.run(block, depthwise, chunk, depthwise_watch);
    if (is_last) break;
    const auto add_projection = [&] {
      projection.add(block.shared(kTileAt), memory + block.weights_at(chunk) + kProjectionAt);
    };
    if constexpr (kConvolves) convolver.fetch_constants(depthwise, chunk + 1);
    if constexpr (!kConvolves) add_projection();
    wait_for_copies<(kStages > 2 ? kStages - 2 : 0)>();
    sync_workers();
    if constexpr (kConvolves && kProjects) add_projection();
    ++chunk;
  }
  if constexpr (kExpands) expand.report(expand_watch);
  if constexpr (kConvolves) depthwise.report(depthwise_watch);
  if constexpr (kProjects) {
    sync_workers();
    const u32 last_weights = block.weights_at(block.end_chunk - 1) + kProjectionAt;
    if constexpr (kSplits > 1) {
      finish_split_projection(block, project, projection, last_weights);
    } else {
      finish_projection(block, project, projection, last_weights);
    }
  }
}

}  // namespace kernels
