// Running combinations along the middle axis of [outer, length, inner]. The includer defines `Element`, `Value`,
// `identity()` and `combine(a, b)`.
#pragma once

#include "backends/cuda/device/thread_group.cuh"
#include "backends/cuda/primitives/parameters.cuh"

constexpr int kWarps = kScanThreads / 32;

DEVICE i64 start_of_line(const ScanShape& shape, i64 line) {
  return line / shape.inner * shape.length * shape.inner + line % shape.inner;
}

/// Combines elements `first` to before `end` of a line into `running`, and stores each result unless `out` is null.
DEVICE Value scan_stretch(const Element* x, Element* out, const ScanShape& shape, i64 line, i64 first, i64 end,
                          Value running) {
  const i64 start = start_of_line(shape, line);
  for (; first < end; first += kScanItems) {
    Element items[kScanItems];
    FOR_EACH(i, kScanItems) items[i] = x[start + lesser(first + i, end - 1) * shape.inner];
    FOR_EACH(i, kScanItems) {
      if (first + i >= end) break;
      running = first + i == 0 ? Value(widen(items[i])) : combine(running, widen(items[i]));
      if (out != nullptr) assign(out[start + (first + i) * shape.inner], running);
    }
  }
  return running;
}

DEVICE void scan_alone(const Element* x, Element* out, const ScanShape& shape) {
  const i64 line = i64(blockIdx.x) * kScanThreads + threadIdx.x;
  if (line < shape.lines) scan_stretch(x, out, shape, line, 0, shape.length, identity());
}

// A block has neighbouring lines, and each thread a stretch of one, whose total it works out first.
DEVICE void scan_columns(const Element* x, Element* out, const ScanShape& shape) {
  constexpr int kStretches = kScanThreads / kScanColumns;
  __shared__ Value totals[kStretches][kScanColumns];
  const int column = threadIdx.x % kScanColumns;
  const int stretch = threadIdx.x / kScanColumns;
  const i64 line = i64(blockIdx.x) * kScanColumns + column;
  const i64 first = shape.length * stretch / kStretches;
  const i64 end = line < shape.lines ? shape.length * (stretch + 1) / kStretches : first;
  totals[stretch][column] = scan_stretch(x, nullptr, shape, line, first, end, identity());
  __syncthreads();
  Value before = identity();
  for (int earlier = 0; earlier < stretch; ++earlier) before = combine(before, totals[earlier][column]);
  scan_stretch(x, out, shape, line, first, end, before);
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
  } else if (phase == ScanPhase::kColumns) {
    scan_columns(x, out, shape);
  } else {
    scan_together(x, out, totals, shape, phase);
  }
}
