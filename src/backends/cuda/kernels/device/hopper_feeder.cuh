// The side of `hopper_gemm.cuh` that drives the copy engine.
#pragma once

#include "backends/cuda/kernels/device/hopper_work.cuh"

namespace kernels {

/// Where the pixels of a step are: the first window of the tile, and a tap and a channel within the windows.
struct Walk {
  int x;  ///< For a matrix, the row.
  int y = 0;
  int image = 0;
  int dx = 0;
  int dy = 0;
  int channel;

  DEVICE Walk(const Sizes& sizes, u32 row, u32 step) : x(row), channel(step % kChunks * kTileDepth) {
    if constexpr (kIsConvolution) {
      const u32 line = row / sizes.line_rows;
      x = (int)(row % sizes.line_rows) * kStrideX - kPadLeft;
      y = (int)(line % sizes.output_height) * kStrideY - kPadTop;
      image = line / sizes.output_height;
      dx = step / kChunks * kTaps % kKernelWidth * kDilationX;
      dy = step / kChunks * kTaps / kKernelWidth * kDilationY;
    }
  }

  /// Keeps the compiler from putting the divisions off until after a wait.
  DEVICE void settle() {
    asm volatile("" : "+r"(x), "+r"(y), "+r"(image));
    if constexpr (kSplit > 1) asm volatile("" : "+r"(dx), "+r"(dy), "+r"(channel));
  }

  DEVICE void advance() {
    channel += kTileDepth;
    if (!kIsConvolution || (kChunks > 1 && channel < kChannels)) return;
    channel = 0;
    dx += kDilationX;
    if (kTaps < kKernelWidth && dx < kKernelWidth * kDilationX) return;
    dx = 0;
    dy += kDilationY;
  }
};

/// The thread that fills the ring.
struct Feeder {
  const TensorMap& map;
  const char* weights;
  const Sizes& sizes;
  const Work& work;
  SharedMemory shared;

  DEVICE const char* weights_of(u32 job, int step) const {
    return weights + ((i64)work.column_tile(job) * kSteps + step) * kWeightBytes;
  }

  DEVICE void request_weights(u32 job, int step, int stage) const {
    if (kKeepsWeights && job != work.first_job) return arrive_expecting(shared.filled(stage), kPixelBytes);
    arrive_expecting(shared.filled(stage), kPixelBytes + kWeightBytes);
    if constexpr (kSharers == 1) {
      copy_bytes<kStreamsWeights>(shared.weights(stage, step), weights_of(job, step), kWeightBytes,
                                  shared.filled(stage));
    } else {
      constexpr int kPart = kWeightBytes / kSharers;
      broadcast_bytes(shared.weights(stage, step) + work.rank * kPart, weights_of(job, step) + work.rank * kPart, kPart,
                      shared.filled(stage), kSharers);
    }
  }

  DEVICE void request_pixels(Walk& walk, int stage) const {
    if constexpr (kIsConvolution) {
      copy_pixels(shared.pixels(stage), map, walk.channel, walk.x, walk.y, walk.image, walk.dx, walk.dy,
                  shared.filled(stage));
    } else {
      copy_box(shared.pixels(stage), map, walk.channel, walk.x, shared.filled(stage));
    }
    walk.advance();
  }

  /// Requests the weights of as many steps as the ring holds, and returns that number. The blocks of the first rows
  /// call the other weights of their tile into L2.
  DEVICE int request_early() const {
    const int count = min(kStages, work.end_step - work.first_step);
    for (int i = 0; i < count; ++i) request_weights(work.first_job, work.first_step + i, i);
    if (work.row_job(work.first_job) == 0) {
      const int end = min(work.end_step, work.first_step + count + kPrefetchSteps);
#pragma unroll 1
      for (int step = work.first_step + count; step < end; ++step) {
        prefetch_into_l2(weights_of(work.first_job, step), kWeightBytes);
      }
    }
    return count;
  }

  DEVICE void run() const {
    prefetch_tensor_map(map);
    const int early = request_early();
    Walk walk(sizes, work.first_row(work.first_job), work.first_step);
    walk.settle();
    await_producers();
    FOR_EACH(stage, lesser(kStages, divide_up(kSteps, kSplit))) {
      if (stage < kSteps / kSplit || stage < early) request_pixels(walk, stage);
    }
    release_dependents();

    Cursor cursor;
    cursor.skip(early);
    for (u32 job = work.first_job, step = work.first_step + early; job < work.jobs; job += work.stride) {
#pragma unroll 1
      for (; step < work.end_step; ++step, cursor.advance()) {
        wait_for_phase(shared.emptied(cursor.stage), cursor.lap ^ 1);
        request_weights(job, step, cursor.stage);
        request_pixels(walk, cursor.stage);
      }
      step = work.first_step;
      walk = Walk(sizes, work.first_row(job + work.stride), step);
    }
  }
};

}  // namespace kernels
