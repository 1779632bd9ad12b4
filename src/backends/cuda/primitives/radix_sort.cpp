#include "backends/cuda/primitives/radix_sort.h"

#include <algorithm>

#include "backends/cuda/primitives/parameters.cuh"

namespace temper::cuda {
namespace {

// Each block reads the counts of all the others.
constexpr int64_t kMostRadixBlocks = 256;

}  // namespace

RadixSort::RadixSort(const Function& function, int64_t rows, int64_t count, int key_bits)
    : function_(function),
      rows_(rows),
      count_(count),
      list_bytes_(round_up(4 * rows * count, kOperandAlignment)),
      span_(round_up(ceil_div(count, std::max<int64_t>(kMostRadixBlocks / rows, 1) * kRadixWarps),
                     int64_t{kWarpThreads} * kRadixBatch)),
      blocks_(ceil_div(count, span_ * kRadixWarps)),
      passes_(static_cast<int>(std::max<int64_t>(ceil_div(key_bits, kRadixBits), 1))) {}

int64_t RadixSort::workspace_bytes() const {
  return 2 * list_bytes_ + rows_ * blocks_ * (1 + kRadixWarps) * kRadix * 4;
}

void* RadixSort::run(const void* keys, void* workspace, Stream& stream, void* results, int64_t result_count) const {
  void* const counts = advanced(workspace, 2 * list_bytes_);
  void* from = nullptr;
  for (int i = 0; i < passes_; ++i) {
    const bool gives_results = results != nullptr && i + 1 == passes_;
    void* const to = gives_results ? results : advanced(workspace, i % 2 * list_bytes_);
    for (const int is_counting : {1, 0}) {
      const RadixPass pass{static_cast<unsigned>(count_),
                           static_cast<unsigned>(span_),
                           static_cast<unsigned>(blocks_),
                           static_cast<unsigned>(gives_results ? result_count : 0),
                           i * kRadixBits,
                           is_counting};
      function_.launch(stream, {.grid = {rows_ * blocks_}, .block = {int64_t{kWarpThreads} * kRadixWarps}},
                       KernelArguments(keys, from, to, counts, pass));
    }
    from = to;
  }
  return from;
}

}  // namespace temper::cuda
