// A loop program, bound to sizes and spread over the threads.
#pragma once

#include "backends/cpu/host.h"
#include "backends/cpu/loop/tile_program.h"

namespace temper::cpu {

class ParallelLoop {
 public:
  /// Takes its scratch memory from `workspace`.
  ParallelLoop(const Host& host, const loop::Program& program, const Bindings& bindings, WorkspaceLayout& workspace);

  void run(const Arguments& arguments) const;

 private:
  const Host& host_;
  TileProgram program_;
  Partition tasks_;
  Region scratch_;
};

}  // namespace temper::cpu
