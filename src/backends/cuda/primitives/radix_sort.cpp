#include "backends/cuda/primitives/radix_sort.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/primitives/parameters.cuh"

namespace temper::cuda {
namespace {

// Each block reads the counts of all the others.
constexpr int64_t kMostRadixBlocks = 256;

}  // namespace

Function compile_radix_sort(const PrimitiveRequest& request) { return request.compile("radix_sort.cuh", ""); }

RadixSort::RadixSort(const Function& function, int64_t count, int64_t limit)
    : function_(function),
      count_(count),
      list_bytes_(round_up(4 * count, kOperandAlignment)),
      span_(round_up(ceil_div(count, kMostRadixBlocks * kRadixWarps), int64_t{kWarpThreads} * kRadixBatch)),
      blocks_(ceil_div(count, span_ * kRadixWarps)),
      passes_(
          static_cast<int>(std::max<int64_t>(ceil_div(std::bit_width(static_cast<uint64_t>(limit)), kRadixBits), 1))) {}

int64_t RadixSort::workspace_bytes() const { return 2 * list_bytes_ + blocks_ * (1 + kRadixWarps) * kRadix * 4; }

void* RadixSort::run(const void* keys, void* workspace, Stream& stream) const {
  void* const counts = advanced(workspace, 2 * list_bytes_);
  void* from = nullptr;
  for (int i = 0; i < passes_; ++i) {
    void* const to = advanced(workspace, i % 2 * list_bytes_);
    for (const int is_counting : {1, 0}) {
      const RadixPass pass{static_cast<unsigned>(count_), static_cast<unsigned>(span_), i * kRadixBits, is_counting};
      function_.launch(stream, {.grid = {blocks_}, .block = {int64_t{kWarpThreads} * kRadixWarps}},
                       KernelArguments(keys, from, to, counts, pass));
    }
    from = to;
  }
  return from;
}

}  // namespace temper::cuda
