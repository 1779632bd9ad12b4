// Guessing how long a loop program takes under a schedule. The guess ranks schedules, and so is the untuned choice.
#pragma once

#include <vector>

#include "backends/cuda/gpu_info.h"
#include "backends/cuda/loop/schedule.h"

namespace temper::cuda {

/// What a program does at given sizes, whatever the schedule.
class Workload {
 public:
  Workload(const loop::Program& program, const Bindings& sizes);

  /// A load or a store.
  struct Transfer {
    const loop::Instruction* load = nullptr;
    const loop::Store* store = nullptr;
    int64_t element_bytes = 0;
    double distinct_bytes = 0;
    bool is_inner = false;
    Ints parallel_strides;  ///< In elements, where all axes are 0. Never negative.
    Ints reduced_strides;
  };

  const std::vector<Transfer>& transfers() const { return transfers_; }
  int64_t points() const { return checked_product(parallel_extents_); }
  int64_t steps() const { return checked_product(reduced_extents_); }

  /// `lanes` is of the same program, and goes with the schedule.
  double estimate_us(const Schedule& schedule, const Lanes& lanes, const GpuInfo& gpu) const;

 private:
  struct Share;
  Share share_under(const Schedule& schedule) const;
  double issue_us(const Share& share, const Schedule& schedule, const Lanes& lanes, const GpuInfo& gpu) const;
  double latency_us(const Share& share, const Schedule& schedule, const GpuInfo& gpu) const;
  double memory_us(const Share& share, const Schedule& schedule, const GpuInfo& gpu) const;
  Access::Kind access_kind(const Transfer& transfer, const Lanes& lanes) const;
  double cache_cycles(const Transfer& transfer, const Schedule& schedule, const Lanes& lanes) const;

  const loop::Program& program_;
  Ints parallel_extents_;
  Ints reduced_extents_;
  std::vector<Transfer> transfers_;
  double inner_operations_ = 0;
  double outer_operations_ = 0;
  int rounds_ = 0;
  int loops_ = 0;
};

}  // namespace temper::cuda
