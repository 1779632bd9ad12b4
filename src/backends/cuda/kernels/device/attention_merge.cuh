// Runs after a split-KV launch of `attention.cuh`. Each thread makes eight elements of the result.
#pragma once

#include "backends/cuda/kernels/device/attention_parts.cuh"

namespace kernels {

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL_NAME(const float* parts, const int splits, ResultVector* result, const Sizes sizes) {
  constexpr int kVectors = kValueSize / 8;
  const int index = blockIdx.x * kThreads + threadIdx.x;
  release_dependents();
  grid_dependency_wait();
  if (index / kVectors >= sizes.result_rows) return;
  parts += (i64)(index / kVectors) * splits * kSplitFloats;
  result[index] =
      PartVector::merge<kMostSplits, kValueSize, kSplitFloats>(parts, splits, index % kVectors).normalised(sizes);
}

}  // namespace kernels
