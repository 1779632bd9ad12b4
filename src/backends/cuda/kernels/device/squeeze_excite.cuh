// Squeeze-and-excitation: the mean of each channel of an image, two small linear layers, and the image scaled by the
// result. A cluster of `kSplits` blocks has an image, and exchanges partial sums once. With `kSplitsPixels` the blocks
// share the pixels, exchange the channels' sums, and each runs both layers. Otherwise they share the channels, and so
// the weights, and exchange the first layer's sums.
//
// A block's weights are one piece: [kHidden][kOwnChannels] and then [kOwnChannels][kPaddedHidden].
#pragma once

#include "backends/cuda/device/checks.cuh"
#include "backends/cuda/kernels/device/ampere.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"

namespace kernels {

constexpr int kOwnChannels = 8 * kVectors;
constexpr int kPaddedHidden = divide_up(kHidden, 8) * 8;
constexpr int kPixelsAtOnce = kThreads / kVectors;
constexpr int kExchanged = kSplitsPixels ? kOwnChannels : kPaddedHidden;

struct SharedMemory {
  Element squeeze[kHidden][kOwnChannels];
  Element excite[kOwnChannels][kPaddedHidden];
  Element means[kOwnChannels];
  Element hidden[kPaddedHidden];
  Element gates[kOwnChannels];
  float thread_sums[kPixelsAtOnce][kOwnChannels + 4];
  float own[kExchanged];
  float received[kSplits][kExchanged];
  u64 barrier;
};
static_assert(sizeof(SharedMemory) <= kSharedBytes, "the host sizes shared memory");
constexpr int kWeightBytes = sizeof(SharedMemory::squeeze) + sizeof(SharedMemory::excite);

/// `kRows` sums of `kTerms` terms, each by a few neighbouring lanes.
template <int kRows, int kTerms>
struct RowSums {
  static DEVICE constexpr int lanes_from(int lanes) {
    return lanes > 1 && (lanes * kRows > kThreads || lanes >= 2 * kTerms) ? lanes_from(lanes / 2) : lanes;
  }
  static constexpr int kLanes = lanes_from(32);
  static constexpr int kRounds = divide_up(kRows * kLanes, kThreads);

  static DEVICE int row(int round) { return (round * kThreads + threadIdx.x) / kLanes; }

  /// Calls `take(round, row, sum)` in one lane for each row.
  template <class Term, class Take>
  static DEVICE void run(const Term& term, const Take& take) {
    FOR_EACH(round, kRounds) {
      float sum = 0;
      FOR_EACH(i, divide_up(kTerms, kLanes)) {
        const int at = i * kLanes + threadIdx.x % kLanes;
        if (row(round) < kRows && at < kTerms) sum += term(row(round), at);
      }
      UNROLL for (int distance = kLanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
      if (row(round) < kRows && threadIdx.x % kLanes == 0) take(round, row(round), sum);
    }
  }
};

/// The epilogue of such sums, whose operands are fetched before they are needed.
template <class Sums, class Epilogue>
struct RowEpilogue {
  const Epilogue& epilogue;
  int first_column;
  int columns;
  typename Epilogue::Loaded operands[Sums::kRounds];

  DEVICE int column(int round) const { return min(first_column + Sums::row(round), columns - 1); }
  DEVICE void fetch_constants(int image) {
    FOR_EACH(round, Sums::kRounds) epilogue.load_constants(0, image, column(round), operands[round]);
  }
  DEVICE void finish(int image, int round, float sum, Element* results) {
    if (first_column + Sums::row(round) >= columns) return;
    const float sums[1] = {sum};
    ReluWatch watch;
    epilogue.load_activations(0, image, column(round), operands[round]);
    epilogue.finish(0, image, column(round), sums, operands[round], watch, results + Sums::row(round));
    epilogue.report(watch);
  }
};

DEVICE float dot_of_8(const Element* a, const Element* b) {
  float left[8];
  float right[8];
  unpack(left, load_pack<8>(a));
  unpack(right, load_pack<8>(b));
  float sum = 0;
  FOR_EACH(i, 8) sum = fmaf(left[i], right[i], sum);
  return sum;
}

/// Gives every block of the cluster this block's `own` sums, and waits for theirs.
template <bool kIsNeeded>
DEVICE void exchange(SharedMemory& shared, int rank) {
  if constexpr (kIsNeeded) {
    const u32 barrier = shared_address(&shared.barrier);
    __syncthreads();
    for (u32 i = threadIdx.x; i < kSplits * kExchanged / 4; i += kThreads) {
      const int at = i % (kExchanged / 4) * 4;
      const int block = i / (kExchanged / 4);
      const Pack<float, 4> values = load_shared_floats(shared_address(&shared.own[at]));
      send(in_block(shared_address(&shared.received[rank][at]), block), values.lanes, in_block(barrier, block));
    }
    wait_for_phase(barrier, 0);
  }
}

/// Sums rows, through the whole cluster if `kIsShared`, and finishes them into `results`.
template <int kRows, int kTerms, bool kIsShared, class Epilogue>
struct Layer {
  using Own = RowSums<kRows, kTerms>;
  using All = RowSums<kRows, kIsShared ? kSplits : kTerms>;
  RowEpilogue<All, Epilogue> output;

  template <class Term>
  DEVICE void run(SharedMemory& shared, int image, int rank, const Term& term, Element* results) {
    const auto finish = [&](int round, int, float sum) { output.finish(image, round, sum, results); };
    if constexpr (kIsShared) {
      Own::run(term, [&](int, int row, float sum) { shared.own[row] = sum; });
      exchange<kIsShared>(shared, rank);
      All::run([&](int row, int block) { return shared.received[block][row]; }, finish);
    } else {
      Own::run(term, finish);
    }
    __syncthreads();
  }
};

template <class Mean, class Squeeze, class Excite, class Scale>
DEVICE void run_block(const Element* input, const char* weights, const Sizes& sizes, const Mean& mean_epilogue,
                      const Squeeze& squeeze_epilogue, const Excite& excite_epilogue, const Scale& scale) {
  extern __shared__ __align__(1024) char memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  const int image = blockIdx.x / kSplits;
  const int rank = blockIdx.x % kSplits;
  const int first_channel = kSplitsPixels ? 0 : rank * kOwnChannels;

  if (!kSplitsPixels) weights += (i64)rank * kWeightBytes;
  for (int at = 16 * threadIdx.x; at < kWeightBytes; at += 16 * kThreads)
    copy_async(shared_address(memory) + at, weights + at);
  commit_copies();
  Layer<kOwnChannels, kPixelsAtOnce, (kSplits > 1 && kSplitsPixels), Mean> mean{
      {mean_epilogue, first_channel, kChannels}};
  Layer<kHidden, kVectors, (kSplits > 1 && !kSplitsPixels), Squeeze> squeeze{{squeeze_epilogue, 0, kHidden}};
  Layer<kOwnChannels, kPaddedHidden / 8, false, Excite> excite{{excite_epilogue, first_channel, kChannels}};
  mean.output.fetch_constants(image);
  squeeze.output.fetch_constants(image);
  excite.output.fetch_constants(image);
  // What pads the layers' inputs meets zero weights, so it must be finite.
  for (int i = threadIdx.x; i < kOwnChannels; i += kThreads) shared.means[i] = {};
  for (int i = threadIdx.x; i < kPaddedHidden; i += kThreads) shared.hidden[i] = {};
  if constexpr (kSplits > 1) {
    if (threadIdx.x == 0) {
      init_barrier(shared_address(&shared.barrier), 1);
      publish_barriers();
      arrive_expecting(shared_address(&shared.barrier), sizeof(shared.received));
    }
    __syncthreads();
    sync_cluster();
  }

  const int own_channel = threadIdx.x % kVectors * 8;
  const int channel = first_channel + own_channel;
  const int place = threadIdx.x / kVectors;
  constexpr int kStep = kPixelsAtOnce * (kSplitsPixels ? kSplits : 1);
  const int first_pixel = place + (kSplitsPixels ? rank * kPixelsAtOnce : 0);
  const int end_pixel = place < kPixelsAtOnce && channel < kChannels ? sizes.pixels : 0;
  input += (i64)image * sizes.pixels * kChannels + channel;
  grid_dependency_wait();
  release_dependents();

  typename Scale::Loaded operands[kBatch];
  const auto fetch_operands = [&](int first) {
    FOR_EACH(i, kBatch) {
      if (first + i * kStep >= end_pixel) continue;
      scale.load_constants(image, first + i * kStep, channel, operands[i]);
      scale.load_activations(image, first + i * kStep, channel, operands[i]);
    }
  };
  float sums[8] = {};
#pragma unroll 1
  for (int first = first_pixel; first < end_pixel; first += kBatch * kStep) {
    Packed<Element, 8> pixels[kBatch] = {};
    FOR_EACH(i, kBatch) {
      if (first + i * kStep < end_pixel) pixels[i] = load_pack<8>(input + (i64)(first + i * kStep) * kChannels);
    }
    FOR_EACH(i, kBatch) {
      float values[8];
      unpack(values, pixels[i]);
      FOR_EACH(lane, 8) sums[lane] += values[lane];
    }
  }
  fetch_operands(first_pixel);
  if (place < kPixelsAtOnce) {
    FOR_EACH(half, 2)
    store_shared_floats(shared_address(&shared.thread_sums[place][own_channel + 4 * half]), sums + 4 * half);
  }
  wait_for_copies<0>();
  __syncthreads();

  mean.run(shared, image, rank, [&](int row, int i) { return shared.thread_sums[i][row]; }, shared.means);
  squeeze.run(
      shared, image, rank, [&](int row, int i) { return dot_of_8(&shared.squeeze[row][8 * i], &shared.means[8 * i]); },
      shared.hidden);
  excite.run(
      shared, image, rank, [&](int row, int i) { return dot_of_8(&shared.excite[row][8 * i], &shared.hidden[8 * i]); },
      shared.gates);

  float gates[8];
  unpack(gates, load_pack<8>(&shared.gates[own_channel]));
  ReluWatch watch;
#pragma unroll 1
  for (int first = first_pixel; first < end_pixel; first += kBatch * kStep) {
    if (first > first_pixel) fetch_operands(first);
    FOR_EACH(i, kBatch) {
      if (first + i * kStep < end_pixel) scale.finish(image, first + i * kStep, channel, gates, operands[i], watch);
    }
  }
  scale.report(watch);
}

}  // namespace kernels
