#include "backends/cpu/loop/parallel_loop.h"

namespace temper::cpu {

ParallelLoop::ParallelLoop(const Host& host, const loop::Program& program, const Bindings& bindings,
                           WorkspaceLayout& workspace)
    : host_(host) {
  const loop::Program fixed = split_divided_axes(loop::specialise(program, bindings));
  program_ = TileProgram::compile(fixed, {}, choose_tiling(fixed), host.instructions);
  tasks_ = split_into_tasks(host, program_.tiling.parallel_tiles(), program_.tiling.cycles);
  scratch_ = workspace.add(program_.scratch_bytes(), tasks_.parts == 1 ? 1 : host.threads());
}

void ParallelLoop::run(const Arguments& arguments) const {
  host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
    program_.run_tiles(tasks_.begin(task), tasks_.end(task), arguments, scratch_.in(arguments.workspace, thread));
  });
}

}  // namespace temper::cpu
