// Running combinations along the middle axis of [outer, length, inner]. The includer defines `Element`, `Value`,
// `identity()` and `combine(a, b)`.
#pragma once

#include "backends/cuda/device/thread_group.cuh"
#include "backends/cuda/primitives/parameters.cuh"

constexpr int kWarps = kScanThreads / 32;

DEVICE i64 start_of_line(const ScanShape& shape, i64 line) {
  return line / shape.inner * shape.length * shape.inner + line % shape.inner;
}

DEVICE void scan_alone(const Element* x, Element* out, const ScanShape& shape) {
  const i64 line = i64(blockIdx.x) * kScanThreads + threadIdx.x;
  if (line >= shape.lines) return;
  Value running = identity();
  for (i64 i = 0, at = start_of_line(shape, line); i < shape.length; ++i, at += shape.inner) {
    running = i == 0 ? widen(x[at]) : combine(running, widen(x[at]));
    assign(out[at], running);
  }
}

// What comes before this thread: `carry` and the values of the threads before it. `carry` takes in the whole block's.
DEVICE Value exclusive_in_block(Value value, Value& carry) {
  __shared__ Value totals[kWarps];
  const int lane = threadIdx.x % 32;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const Value earlier = value_of_lane(value, greater(lane - distance, 0));
    if (lane >= distance) value = combine(earlier, value);
  }
  const Value in_warp = value_of_lane(value, greater(lane - 1, 0));
  if (lane == 31) totals[threadIdx.x / 32] = value;
  __syncthreads();
  Value before = carry;
  FOR_EACH(warp, kWarps) {
    if (warp == threadIdx.x / 32) before = carry;
    carry = combine(carry, totals[warp]);
  }
  __syncthreads();
  return lane == 0 ? before : combine(before, in_warp);
}

// A block has one segment of one line. If there are several, a first kernel only works out their totals.
DEVICE void scan_together(const Element* x, Element* out, Value* totals, const ScanShape& shape, ScanPhase phase) {
  const i64 start = start_of_line(shape, blockIdx.x);
  totals += i64(blockIdx.x) * gridDim.y;
  Value carry = identity();
  if (phase == ScanPhase::kResults && blockIdx.y > 0) {
    exclusive_in_block(threadIdx.x < blockIdx.y ? totals[threadIdx.x] : identity(), carry);
  }
  const i64 end = lesser<i64>(shape.length, (blockIdx.y + 1) * shape.segment);
  for (i64 tile = blockIdx.y * shape.segment; tile < end; tile += kScanTile) {
    const i64 first = tile + threadIdx.x * kScanItems;
    Value items[kScanItems];
    FOR_EACH(i, kScanItems) items[i] = first + i < end ? widen(x[start + (first + i) * shape.inner]) : identity();
    FOR_EACH(i, kScanItems - 1) items[i + 1] = combine(items[i], items[i + 1]);
    const Value before = exclusive_in_block(items[kScanItems - 1], carry);
    if (phase == ScanPhase::kTotals) continue;
    FOR_EACH(i, kScanItems) {
      if (first + i < end) assign(out[start + (first + i) * shape.inner], combine(before, items[i]));
    }
  }
  if (phase == ScanPhase::kTotals && threadIdx.x == 0) totals[blockIdx.y] = carry;
}

extern "C" __global__ void __launch_bounds__(kScanThreads)
    KERNEL_NAME(const Element* x, Element* out, Value* totals, const ScanShape shape, const ScanPhase phase) {
  release_dependents();
  grid_dependency_wait();
  if (phase == ScanPhase::kThreadPerLine) {
    scan_alone(x, out, shape);
  } else {
    scan_together(x, out, totals, shape, phase);
  }
}
