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
  struct Stage {
    std::vector<TileProgram> stretches;
    int64_t task_count = 1;
  };

  Stage compile(const loop::Program& program) const;
  /// The operands, and after them the tables.
  std::span<void* const> with_tables(std::span<void* const> operands, const Region& list, void* workspace) const;

  const Host& host_;
  std::vector<Stage> stages_;
  size_t input_count_;
  size_t output_count_;
  std::vector<Region> tables_;
  Region inputs_;
  Region outputs_;
  Region scratch_;
};

}  // namespace temper::cpu
