// A loop program, bound to sizes and spread over the threads.
#pragma once

#include "backends/cpu/host.h"
#include "backends/cpu/loop/tile_program.h"

namespace temper::cpu {

class ParallelLoop {
 public:
  /// The program is specialised. Scratch memory is taken from `workspace`.
  ParallelLoop(const Host& host, const loop::Program& program, WorkspaceLayout& workspace);

  void run(const Arguments& arguments) const;

 private:
  const Host& host_;
  std::vector<TileProgram> stretches_;
  int64_t task_count_ = 1;
  Region scratch_;
};

}  // namespace temper::cpu
