// Boxes, and whether one drops another. The includer defines `kSideOffset` and `kDropEqual`.
#pragma once

#include "backends/cuda/device/thread_group.cuh"
#include "backends/cuda/primitives/parameters.cuh"

using Corners = Pack<f32, 4>;

struct alignas(16) Box {
  Corners corners;
  f32 area;
  int label;
};
static_assert(sizeof(Box) == kKeptBoxBytes && kSuppressThreads == 32 * 32, "");

/// The overlap of boxes that do not compete: a NaN, which `fmaxf` ignores and which exceeds nothing.
DEVICE f32 no_overlap() { return bit_cast<f32>(0x7fc00000); }

DEVICE Box make_box(const Corners& c, int label) {
  return {c, __fmul_rn(c[2] - c[0] + kSideOffset, c[3] - c[1] + kSideOffset), label};
}

// The products are not fused with the sums, so that a ratio at the threshold falls on the same side as on a CPU.
DEVICE f32 overlap(const Box& better, const Box& box) {
  const Corners& a = better.corners;
  const Corners& b = box.corners;
  const f32 first_side = lesser(b[2], a[2]) - greater(a[0], b[0]) + kSideOffset;
  const f32 second_side = lesser(b[3], a[3]) - greater(a[1], b[1]) + kSideOffset;
  const bool intersects = first_side > 0 && second_side > 0;
  const f32 intersection = __fmul_rn(first_side, second_side);
  const f32 ratio = intersects ? intersection / (better.area + box.area - intersection) : 0;
  return better.label == box.label ? ratio : no_overlap();
}

DEVICE bool exceeds(f32 ratio, f32 threshold) { return kDropEqual ? ratio >= threshold : ratio > threshold; }
