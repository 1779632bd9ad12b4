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

/// The program of a `loop::PrologueAndGemm`'s prologue as `struct Prologue`, which holds the operands. The first
/// `threads` of a block call its `run(row)`, which does the grid dependency wait, and stores the output at `row` with
/// no barrier after.
std::string print_prologue(const Problem& problem, const Operands& operands, int threads);

}  // namespace temper::cuda
