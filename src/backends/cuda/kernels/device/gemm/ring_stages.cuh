// How weights get into a stage of `ring_gemm.cuh`, and from there into registers. A stage has `kSteps` steps of each of
// `kTiles` tiles. A kind of stage has:
//
//   Source                             its kernel parameter
//   kBytes                             the room that it takes
//   prepare(source)                    comes before all else
//   load(source, part, to, barrier)    requests a part of the weights; the whole warp calls it
//   prefetch(source, part)             likewise calls it into L2
//   read(stage, tile, step, first)     a lane's fragment, from a stage that starts at step `first` of K
//   vector_of(block)                   which of a step's eight vectors along K the lane has as that block
#pragma once

#include "backends/cuda/kernels/device/gemm/quantized_loader.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"

namespace kernels {

/// `steps` is short of a whole stage at the end of K.
struct StagePart {
  u32 first_tile;
  u32 first_step;
  u32 steps;
};

/// Quantised weights. A tile's part of a stage is its codes, its scales and its zero points, each copied by one lane.
template <class Weights, int kTiles, int kSteps>
class PackedStage {
  using Scales = typename Weights::Scales;
  using Zeros = typename Weights::Zeros;
  static constexpr int kStepBytes = 512 * Weights::kStepVectors;
  static constexpr int kScaleBytes = 8 * sizeof(Scales);
  static constexpr int kZeroBytes = Weights::kHasZeros ? 8 * sizeof(Zeros) : 0;
  static constexpr int kRecords = (kSteps + Weights::kStepsPerRecord - 2) / Weights::kStepsPerRecord + 1;
  static constexpr int kScalesAt = kSteps * kStepBytes;
  static constexpr int kZerosAt = kScalesAt + kRecords * kScaleBytes;
  static constexpr int kTileBytes = kZerosAt + kRecords * kZeroBytes;
  static_assert(3 * kTiles <= 32, "");

 public:
  using Source = Weights;
  static constexpr int kBytes = kTiles * kTileBytes;

  static DEVICE void prepare(const Source&) {}

  static DEVICE void load(const Source& weights, StagePart part, u32 to, u32 barrier) {
    const Run run = run_of(weights, part);
    if (threadIdx.x % 32 == 0) arrive_expecting(barrier, run.stage_bytes);
    __syncwarp();
    if (run.bytes != 0) copy_bytes<true>(to + run.to, run.from, run.bytes, barrier);
  }

  static DEVICE void prefetch(const Source& weights, StagePart part) {
    if (const Run run = run_of(weights, part); run.bytes != 0) prefetch_into_l2(run.from, run.bytes);
  }

  static DEVICE typename Weights::Fragment read(const char* stage, u32 tile, u32 step, u32 first_step) {
    const u32 lane = threadIdx.x % 32;
    const u32 record = (first_step % Weights::kStepsPerRecord + step) / Weights::kStepsPerRecord;
    const char* const from = stage + tile * kTileBytes;
    typename Weights::Fragment fragment;
    FOR_EACH(i, Weights::kStepVectors)
    fragment.vectors[i] = reinterpret_cast<const Pack<u32, 4>*>(from + step * kStepBytes)[32 * i + lane];
    fragment.scales = reinterpret_cast<const Scales*>(from + kScalesAt)[8 * record + lane / 4];
    if constexpr (Weights::kHasZeros)
      fragment.zeros = reinterpret_cast<const Zeros*>(from + kZerosAt)[8 * record + lane / 4];
    return fragment;
  }

  static DEVICE u32 vector_of(int block) { return 4 * block + threadIdx.x % 4; }

 private:
  /// One lane's copy.
  struct Run {
    const char* from;
    int to;
    int bytes;
    int stage_bytes;
  };

  static DEVICE Run run_of(const Weights& weights, StagePart part) {
    const u32 step = part.first_step, record = step / Weights::kStepsPerRecord;
    const int steps = part.steps, records = steps == 0 ? 0 : (step + steps - 1) / Weights::kStepsPerRecord - record + 1;
    const int in_panel = threadIdx.x % 32 % kTiles, kind = threadIdx.x % 32 / kTiles;
    // What lies past the last tile repeats it, and is dropped.
    const u64 tile = min(part.first_tile + in_panel, Weights::kTiles - 1);
    Run run{reinterpret_cast<const char*>(weights.codes) + (tile * Weights::kSteps + step) * kStepBytes,
            in_panel * kTileBytes, kind == 0 ? steps * kStepBytes : 0,
            kTiles * (steps * kStepBytes + records * (kScaleBytes + kZeroBytes))};
    if (kind == 1 || kind == 2) {
      const int record_bytes = kind == 1 ? kScaleBytes : kZeroBytes;
      const void* const all = kind == 1 ? (const void*)weights.scales : weights.zero_points;
      run.from = static_cast<const char*>(all) + (tile * Weights::kRecords + record) * record_bytes;
      run.to += kind == 1 ? kScalesAt : kZerosAt;
      run.bytes = records * record_bytes;
    }
    return run;
  }
};

/// A box of a matrix of 16-bit elements, as [step, row] of 128 bytes, which TMA swizzles. Its map has the axes
/// (element of a step, row, step), and what lies outside arrives as zeros.
template <int kRows>
struct SwizzledBox {
  static constexpr int kStepBytes = kRows * 128;

  static DEVICE Pack<u32, 4> read(const char* box, u32 step, u32 row, u32 vector) {
    return *reinterpret_cast<const Pack<u32, 4>*>(box + step * kStepBytes + row * 128 + (vector ^ row % 8) * 16);
  }

  /// L2 gives these bytes up first.
  static DEVICE void stream(u32 to, const TensorMap& map, int row, int step, u32 barrier) {
    asm volatile(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {0, %2, %3}], [%4], policy; }" ::"r"(to),
        "l"(&map), "r"(row), "r"(step), "r"(barrier)
        : "memory");
  }

  static DEVICE void load(u32 to, const TensorMap& map, int step, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0, %2}], [%3];" ::
            "r"(to),
        "l"(&map), "r"(step), "r"(barrier)
        : "memory");
  }

  /// To each block of the cluster whose bit is set in `blocks`.
  static DEVICE void multicast(u32 to, const TensorMap& map, int step, u32 barrier, u16 blocks) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {0, 0, %2}], [%3], %4;" ::"r"(to),
        "l"(&map), "r"(step), "r"(barrier), "h"(blocks)
        : "memory");
  }

  static DEVICE void prefetch(const TensorMap& map, int row, int step) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {0, %1, %2}];" ::"l"(&map), "r"(row), "r"(step)
                 : "memory");
  }
};

/// Weights of 16 bits, read in place.
template <class Weights, int kTiles, int kSteps>
class PlainStage {
  using Box = SwizzledBox<16 * kTiles>;

 public:
  using Source = TensorMap;
  static constexpr int kBytes = kSteps * Box::kStepBytes;

  static DEVICE void prepare(const Source& map) {
    if (is_elected()) prefetch_tensor_map(map);
  }

  static DEVICE void load(const Source& map, StagePart part, u32 to, u32 barrier) {
    if (!is_elected()) return;
    arrive_expecting(barrier, kBytes);
    Box::stream(to, map, 16 * part.first_tile, part.first_step, barrier);
  }

  static DEVICE void prefetch(const Source& map, StagePart part) {
    if (is_elected()) Box::prefetch(map, 16 * part.first_tile, part.first_step);
  }

  static DEVICE typename Weights::Fragment read(const char* stage, u32 tile, u32 step, u32) {
    typename Weights::Fragment fragment;
    FOR_EACH(i, 4)
    fragment.vectors[i] = Box::read(stage, step, 16 * tile + i % 2 * 8 + threadIdx.x % 32 / 4, vector_of(i / 2));
    return fragment;
  }

  /// The swizzle turns an odd row's even vectors into odd ones, so two rows meet every bank.
  static DEVICE u32 vector_of(int block) { return threadIdx.x % 4 * 2 + block; }
};

}  // namespace kernels
