#include "backends/cuda/kernels/ballast.h"

#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {

std::string launch_bounds(int64_t threads, int blocks, bool takes_ballast) {
  std::string exact = text("__launch_bounds__({}{})", threads, blocks > 0 ? text(", {}", blocks) : "");
  if (!takes_ballast) return exact;
  return text("\n#if COMPILER_VERSION >= 1204\n__maxnreg__({})\n#else\n{}\n#endif\n",
              register_budget(static_cast<int>(threads), blocks), exact);
}

LaunchShape with_ballast(const Gpu& gpu, const Function& function, LaunchShape shape) {
  if (!gpu.is_present() || shape.grid.x > gpu.info().sm_count ||
      shape.shared_bytes > shared_budget_bytes(gpu.info(), 2))
    return shape;
  const Gpu::Scope scope(gpu);
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    gpu.driver().check(gpu.driver().cuFuncGetAttribute(&value, which, function.native()), "inspect a kernel");
    return value;
  };
  const int registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS);
  const int most_threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  const auto own_threads = static_cast<int>(shape.block.x);
  int threads = own_threads;
  while (threads <= most_threads && registers <= register_budget(threads, 2)) threads += kWarpThreads;
  // The next kernel, if it is like this one, must fit beside what remains.
  if (threads <= most_threads && registers <= register_budget(threads + own_threads, 1)) shape.block.x = threads;
  return shape;
}

}  // namespace temper::cuda
