// The mean and variance of groups of channels over all pixels of a channels-last image, in one pass over memory.
//
// A block has a slab of `kVectors * kLanes` channels, which is whole groups. A thread keeps to `kLanes` of them, and
// takes a row of the block's `kRows` pixels at a time. The `gridDim.y` blocks of a slab take turns along the pixels.
// Moments are merged by the formula of Chan, Golub and LeVeque, in a fixed order.
#pragma once

#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/thread_group.cuh"

struct Moments {
  f32 count;
  f32 mean;
  f32 squares;  ///< Of the deviations from the mean.

  DEVICE void merge(const Moments& other) {
    const f32 weight = quick_div(other.count, greater(count + other.count, 1.0F));
    const f32 step = other.mean - mean;
    mean += step * weight;
    squares += other.squares + step * (step * (count * weight));
    count += other.count;
  }

  DEVICE f32 sum() const { return count * mean; }
  DEVICE f32 squares_about(f32 centre) const { return squares + count * (mean - centre) * (mean - centre); }
};

/// A thread fetches operands `kBatch` pixels before it uses them.
template <class Index, int kLanes, int kGroupChannels, int kVectors, int kRows, int kBatch>
struct GroupNorm {
  static constexpr int kThreads = kVectors * kRows;
  static constexpr int kChannels = kVectors * kLanes;
  static constexpr int kGroups = kChannels / kGroupChannels;
  static constexpr int kPartsOfGroup = kThreads / kGroups;
  /// The threads of a warp that merge one group's moments.
  static constexpr int kMergers = kPartsOfGroup >= 32 ? 32 : kPartsOfGroup >= 8 ? 8 : kPartsOfGroup >= 4 ? 4 : 1;

  struct Shared {
    f32 counts[kRows];
    Pack<f32, kLanes> means[kRows][kVectors];
    Pack<f32, kLanes> squares[kRows][kVectors];
    Moments parts[kRows / kLanes][kChannels];
  };
  /// A block's, as the workspace has them.
  using Partial = Pack<f32, 4>;

  Shared& shared;
  int vector = threadIdx.x % kVectors;
  int row = threadIdx.x / kVectors;
  Index first_pixel = Index(blockIdx.y) * kRows + row;
  Index stride = Index(gridDim.y) * kRows;
  Index own_pixels;

  DEVICE GroupNorm(Shared& memory, Index pixels) : shared(memory) {
    own_pixels = first_pixel < pixels ? (pixels - first_pixel - 1) / stride + 1 : 0;
  }

  /// This thread's pixels, of which the first few are on their way.
  template <class Operands, bool kIsBackwards, class Fetch>
  struct Pixels {
    const GroupNorm& norm;
    Fetch fetch;
    Operands ahead[kBatch];

    DEVICE Index pixel(Index i) const {
      return norm.first_pixel + (kIsBackwards ? norm.own_pixels - 1 - i : i) * norm.stride;
    }

    /// Calls `visit(pixel, operands, is_first)`.
    template <class Visit>
    DEVICE void for_each(Visit visit) {
#pragma unroll 1
      for (Index done = 0; done < norm.own_pixels; done += kBatch) {
        FOR_EACH(i, kBatch) {
          const Operands operands = ahead[i];
          if (done + kBatch + i < norm.own_pixels) fetch(pixel(done + kBatch + i), ahead[i]);
          if (i == 0 || done + i < norm.own_pixels) visit(pixel(done + i), operands, i == 0 && done == 0);
        }
      }
    }
  };

  /// `fetch(pixel, operands)` loads what a pixel needs.
  template <class Operands, bool kIsBackwards, class Fetch>
  DEVICE Pixels<Operands, kIsBackwards, Fetch> start(Fetch fetch) const {
    Pixels<Operands, kIsBackwards, Fetch> pixels{*this, fetch, {}};
    FOR_EACH(i, kBatch) {
      if (i < own_pixels) fetch(pixels.pixel(i), pixels.ahead[i]);
    }
    return pixels;
  }

  /// By all threads. `compute(pixel, operands, x)` gives the lanes of a pixel. Without other blocks, `moments` is then
  /// ready; with them, each must `gather` once all have measured.
  ///
  /// It goes backwards, so that it starts with what the kernel before left in L2, and leaves there what is needed next.
  template <class Operands, class Fetch, class Compute>
  DEVICE void measure(Fetch fetch, Compute compute, u8* workspace) const {
    // Deviations are from a thread's first pixel, which keeps a large mean from cancelling the variance.
    f32 pivots[kLanes] = {};
    f32 sums[kLanes] = {};
    f32 squares[kLanes] = {};
    start<Operands, true>(fetch).for_each([&](Index pixel, const Operands& operands, bool is_first) {
      f32 x[kLanes];
      compute(pixel, operands, x);
      FOR_EACH(lane, kLanes) {
        if (is_first) pivots[lane] = x[lane];
        const f32 deviation = x[lane] - pivots[lane];
        sums[lane] += deviation;
        squares[lane] += deviation * deviation;
      }
    });
    const f32 share = 1 / greater(f32(own_pixels), 1.0F);
    Pack<f32, kLanes> own_means;
    Pack<f32, kLanes> own_squares;
    FOR_EACH(lane, kLanes) {
      own_means[lane] = pivots[lane] + sums[lane] * share;
      own_squares[lane] = greater(squares[lane] - sums[lane] * (sums[lane] * share), 0.0F);
    }
    if (vector == 0) shared.counts[row] = f32(own_pixels);
    shared.means[row][vector] = own_means;
    shared.squares[row][vector] = own_squares;
    __syncthreads();
    merge_rows();
    __syncthreads();
    const Moments total = merged(kPartsOfGroup, [&](int group, int i) {
      return shared.parts[i / kGroupChannels][group * kGroupChannels + i % kGroupChannels];
    });
    if (gridDim.y == 1) {
      __syncthreads();
      publish(total);
    } else if (is_first_merger()) {
      partials(workspace, threadIdx.x / kMergers)[blockIdx.y] = {{total.count, total.mean, total.squares, 0}};
    }
  }

  DEVICE void gather(u8* workspace) const {
    publish(merged(gridDim.y, [&](int group, int split) {
      const Partial partial = partials(workspace, group)[split];
      return Moments{partial[0], partial[1], partial[2]};
    }));
  }

  /// Of the group that a lane of this thread is in.
  DEVICE Moments moments(int lane) const { return shared.parts[0][(vector * kLanes + lane) / kGroupChannels]; }

  /// For blocks that are one cluster.
  static DEVICE void wait_for_other_blocks() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#endif
  }

 private:
  static DEVICE bool is_first_merger() { return threadIdx.x % kMergers == 0 && threadIdx.x / kMergers < kGroups; }

  static DEVICE Partial* partials(u8* workspace, int group) {
    return reinterpret_cast<Partial*>(workspace) + (i64(blockIdx.x) * kGroups + group) * gridDim.y;
  }

  /// Each thread takes `kLanes` rows of one channel.
  DEVICE void merge_rows() const {
    const int channel = threadIdx.x % kChannels;
    const int part = threadIdx.x / kChannels;
    Moments total = {};
    FOR_EACH(i, kLanes) {
      const int from = part * kLanes + i;
      total.merge({shared.counts[from], shared.means[from][channel / kLanes][channel % kLanes],
                   shared.squares[from][channel / kLanes][channel % kLanes]});
    }
    shared.parts[part][channel] = total;
  }

  /// Gives the first merger of each group all `count` of its `part(group, i)` as one.
  template <class Part>
  static DEVICE Moments merged(int count, Part part) {
    constexpr int kAhead = 4;
    const int group = lesser<int>(threadIdx.x / kMergers, kGroups - 1);
    Moments total = {};
    for (int first = threadIdx.x % kMergers; first < count && threadIdx.x / kMergers < kGroups;
         first += kAhead * kMergers) {
      Moments next[kAhead];
      FOR_EACH(i, kAhead) next[i] = part(group, lesser(first + i * kMergers, count - 1));
      FOR_EACH(i, kAhead) {
        if (first + i * kMergers < count) total.merge(next[i]);
      }
    }
    UNROLL for (int distance = 1; distance < kMergers; distance *= 2) {
      total.merge({value_across(total.count, distance), value_across(total.mean, distance),
                   value_across(total.squares, distance)});
    }
    return total;
  }

  DEVICE void publish(const Moments& total) const {
    if (is_first_merger()) shared.parts[0][threadIdx.x / kMergers] = total;
    __syncthreads();
  }
};
