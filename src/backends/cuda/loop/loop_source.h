// A loop program under a schedule, as CUDA source.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/codegen/operands.h"
#include "backends/cuda/loop/schedule.h"
#include "loop/problem.h"

namespace temper::cuda {

struct LoopSource {
  struct Stage {
    std::string text;  ///< A kernel whose parameters are the operands, and then the workspace.
    int splits = 1;    ///< The y size of its grid.
  };
  std::vector<Stage> stages;
  Dim blocks;  ///< The x size of every grid.
  Dim workspace_bytes;
};

/// `program` reads the inputs of `problem`, which is only asked for their types and which of them are constants.
LoopSource print_loop(const Problem& problem, const loop::Program& program, const Operands& operands,
                      const Schedule& schedule);

}  // namespace temper::cuda
