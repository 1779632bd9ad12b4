// Group and instance norms of channels-last images, found in loop programs, and printed around `device/group_norm.cuh`.
//
// As a plain loop, each group is a point, whose few channels are a sliver of every line of memory, and the image is
// read three times. Here threads go along all the channels, and it is read twice. Whatever was fused around the norm
// stays.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/codegen/operands.h"

namespace temper::cuda {

struct GroupNormProgram {
  /// Its last parallel axis is all the channels, and its reduced axes are the pixels. Unlike those of other programs,
  /// its two reductions also run over the channels of a group.
  loop::Program program;
  int group_channels = 1;

  int64_t channels() const { return program.parallel.back().extent.value(); }
};

/// If the program normalises such groups by their mean and variance, however the model spelled that.
std::optional<GroupNormProgram> find_group_norm(const loop::Program& program);

/// A block, as `device/group_norm.cuh` describes it.
struct GroupNormBlock {
  int lanes = 1;
  int vectors = 1;
  int rows = 1;
};

/// The kernel's parameters are the operands, the workspace, and two bools: whether it measures, and whether it applies.
/// To do both with several blocks a slab, those must be a cluster.
std::string print_group_norm(const Problem& problem, const GroupNormProgram& norm, const Operands& operands,
                             const GroupNormBlock& block);

}  // namespace temper::cuda
