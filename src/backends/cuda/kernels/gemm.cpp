#include "backends/cuda/kernels/gemm.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/epilogue.h"

namespace temper::cuda {
namespace {

constexpr int kWidestAccessBytes = 16;
constexpr int kCacheLineBytes = 128;

int largest_power_dividing(const Dim& value, int most) {
  while (most > 1 && !provably(divisible(value, most))) most /= 2;
  return most;
}

}  // namespace

int Gemm::alignment_bytes(const GemmOperand& operand) const {
  int bytes = kWidestAccessBytes;
  for (const Dim& step : {operand.offset, operand.line_stride, operand.batch_strides[0], operand.batch_strides[1]})
    bytes = largest_power_dividing(step * element_bytes(), bytes);
  return bytes;
}

int Gemm::vector_bytes() const { return std::gcd(alignment_bytes(a), channel_bytes()); }

int Gemm::epilogue_width() const { return std::gcd(EpilogueCode::widest(*epilogue), columns / phase_count()); }

int Gemm::run_for(int warp_columns) const {
  if (weights == nullptr) return 8;  // What shuffles within a quad make.
  if (element_bytes() == 4) return 4;
  if (is_gated) return 16;
  // On an H200, runs of 16 bytes take 7 to 12% off a wide tile, but add 5% to one that needs registers for a residual.
  if (warp_columns % 128 == 0 && epilogue_width() == 16 && epilogue_activations == 0) return 16;
  return warp_columns % 32 == 0 ? 8 : 4;
}

Gemm Gemm::with_merged_groups(int count) const {
  Gemm merged = *this;
  merged.groups /= count;
  merged.merged_groups *= count;
  merged.channels *= count;
  merged.columns *= count;
  return merged;
}

bool Gemm::can_merge_groups(int count) const {
  constexpr int64_t kLongestK = 1 << 24;
  return groups % count == 0 && int64_t{count} * channel_bytes() < 2 * kCacheLineBytes &&
         int64_t{count} * k() <= kLongestK;
}

std::vector<int> Gemm::merge_counts() const {
  std::vector<int> counts;
  int fallback = 1;
  int wanted_bytes = kMmaBytes;
  // The first aligned count to fill an MMA, half a line of memory, and a line.
  for (int count = 1; count <= std::min(groups, 2 * kCacheLineBytes); ++count) {
    if (!can_merge_groups(count)) continue;
    const int bytes = count * channel_bytes();
    if (bytes <= kCacheLineBytes / 2) fallback = count;
    if (bytes % kWidestAccessBytes != 0 || bytes < wanted_bytes) continue;
    counts.push_back(count);
    while (wanted_bytes <= bytes) wanted_bytes *= 2;
    if (wanted_bytes > kCacheLineBytes) break;
  }
  if (counts.empty()) counts.push_back(fallback);
  return counts;
}

}  // namespace temper::cuda
