// What tactics need to know of a GPU. It can be made without one, so that they propose and compile anywhere.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/dtype.h"

namespace temper::cuda {

inline constexpr int kOldestArchitecture = 60;
/// CUDA 13 has no code for Pascal and Volta.
inline constexpr int kOldestForCuda13 = 75;
inline constexpr int kWarpThreads = 32;

/// The peak of one multiprocessor, in floating-point operations a cycle.
struct GpuRates {
  int fma = 0;       ///< Of f32, without tensor cores.
  int tensor = 0;    ///< Of dense f16 with f32 sums. Zero without tensor cores.
  int warp_mma = 0;  ///< The part of that which `mma.sync` reaches. The rest takes wgmma or tcgen05.

  /// An architecture that is unknown has the rates of the one before it.
  static GpuRates of(int architecture);
};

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
  GpuRates rates;
  bool is_integrated = false;  ///< Its memory is the host's, as on a Jetson.
  bool reads_pageable_memory = false;
  /// Zero, unless a card of this architecture is running as the GPU that is described: see `running_as`.
  int stand_in_architecture = 0;

  /// Under load. The estimates were fitted at 1,750 on a card whose peak is 1,980.
  double cycles_per_us() const { return 0.884 * peak_cycles_per_us; }
  /// Whether they multiply operands of that type, which for f32 means as TF32.
  bool has_tensor_cores_for(DType dtype) const;
  /// Of the card that runs the kernels.
  int real_architecture() const { return stand_in_architecture != 0 ? stand_in_architecture : architecture; }
  /// As NVRTC names it: "sm_75" for machine code, or on a stand-in "compute_75" for PTX.
  std::string target() const;

  /// This card as the typical one of an architecture that is no newer, within its own shared memory. Kernels are then
  /// PTX for that architecture, which the driver compiles for this card. That shows their results and not their speed.
  GpuInfo running_as(int other_architecture) const;
  /// A common card of that architecture. Throws `kInvalidArgument` for one that is unknown.
  static GpuInfo typical(int architecture);
};

/// 75 for "sm_75". Throws `kInvalidArgument`, with `what` in the message, for any other form.
int parse_architecture(std::string_view name, std::string_view what);

}  // namespace temper::cuda
