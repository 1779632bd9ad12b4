// What tactics need to know of a GPU. It can be made without one, so that they propose and compile anywhere.
#pragma once

#include <cstdint>
#include <string>

namespace temper::cuda {

inline constexpr int kOldestArchitecture = 75;
inline constexpr int kWarpThreads = 32;

struct GpuInfo {
  std::string name;
  int architecture = 0;  ///< 90 for compute capability 9.0.
  int sm_count = 0;
  int threads_per_sm = 0;
  int shared_bytes_per_block = 0;  ///< The most that a kernel can ask for.
  int shared_bytes_per_sm = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  double memory_bytes_per_us = 0;  ///< The peak bandwidth.
  double peak_cycles_per_us = 0;

  /// Under load. The estimates were fitted at 1,750 on a card whose peak is 1,980.
  double cycles_per_us() const { return 0.884 * peak_cycles_per_us; }
  /// The peak of one multiprocessor's tensor cores, for dense f16 with f32 sums.
  int tensor_flops_per_cycle() const;

  /// A common card of that architecture. Throws `kInvalidArgument` for one that is unknown.
  static GpuInfo typical(int architecture);
};

}  // namespace temper::cuda
