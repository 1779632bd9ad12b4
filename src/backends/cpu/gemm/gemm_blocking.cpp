#include "backends/cpu/gemm/gemm_blocking.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/gemm/gemm_kernel.h"

namespace temper::cpu {
namespace {

/// Whether to divide the GEMM among threads by rows (M) instead of columns (N). Neighbouring steps divide pixels the
/// same way, so each thread finds its input in its own cache. In return every thread reads all the weights, which costs
/// several times less per byte than reading from another core's cache.
bool should_own_rows(const Host& host, const GemmShape& shape) {
  constexpr int64_t kLeastRowsEach = 24;
  const auto depth = static_cast<double>(shape.total_depth());
  const auto columns = static_cast<double>(shape.columns);
  return shape.rows >= kLeastRowsEach * host.threads() &&
         depth * columns <= 4 * static_cast<double>(shape.rows) * (depth + columns);
}

double estimate_cycles(const Host& host, const GemmShape& shape, const GemmTasks& tasks) {
  constexpr double kTaskCycles = 400;
  constexpr double kHandOffCycles = 3000;
  constexpr double kNarrowestVectors = 1.5;  // A tile that is one vector wide waits for its loads.
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const auto depth = static_cast<double>(shape.total_depth());
  const auto rows = static_cast<double>(tasks.rows.largest());
  const auto columns = static_cast<double>(
      std::min(round_up(shape.columns, kernels.lanes), tasks.panels.largest() * kernels.panel_columns));
  // Storing a sum costs about as much as eight steps along K. Most of the time for loads is hidden.
  const double arithmetic = rows * std::max(columns, kNarrowestVectors * static_cast<double>(kernels.lanes)) *
                            (depth + 8) / multiply_adds_per_cycle(host);
  const double loads = (rows + columns) * depth * sizeof(float) / kSharedCacheBytesPerCycle;
  const double task = kTaskCycles + arithmetic + loads / 4;

  const int64_t count = shape.matrices * tasks.rows.parts * tasks.panels.parts;
  if (count == 1 || host.threads() == 1) return task * static_cast<double>(count);
  // Threads do not run at one speed, and smaller tasks let the faster ones take over more.
  return kHandOffCycles + task * (static_cast<double>(ceil_div(count, host.threads())) + 0.1);
}

}  // namespace

std::vector<DepthBlock> cut_depth(const Runs& depth, int64_t limit) {
  if (depth.count * depth.length == 0) return {{.runs = 0}};
  std::vector<DepthBlock> blocks;
  const Partition runs = Partition::at_most(depth.count, limit / depth.length);
  const Partition pieces = Partition::at_most(depth.length, limit);
  for (int64_t i = 0; i < runs.parts; ++i) {
    for (int64_t j = 0; j < pieces.parts; ++j)
      blocks.push_back({runs.begin(i), runs.size(i), pieces.begin(j), pieces.size(j)});
  }
  return blocks;
}

GemmTasks plan_tasks(const Host& host, const GemmShape& shape, int64_t depth_limit) {
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const int64_t cache_elements = host.level2_bytes / int64_t{sizeof(float)};
  const int64_t depth = std::clamp<int64_t>(shape.total_depth(), 1, depth_limit);
  // Weights that stay in the cache can be read again for every few rows, which writes the output in order. Larger
  // weights are read as seldom as the cache space for rows allows.
  const bool weights_stay = shape.columns * shape.total_depth() <= cache_elements / 4;
  const int64_t row_limit = weights_stay ? std::clamp<int64_t>(cache_elements / 8 / (depth + shape.columns), 96, 384)
                                         : std::clamp<int64_t>(cache_elements / 3 / depth, 48, 288);
  const int64_t column_limit =
      std::max(kernels.panel_columns, cache_elements / 4 / std::clamp<int64_t>(shape.rows + 1, 1, row_limit));
  const bool own_rows = should_own_rows(host, shape);
  const int64_t row_step = own_rows && shape.matrices == 1 ? host.threads() : 1;
  const int64_t least_row_parts = round_up(Partition::at_most(shape.rows, row_limit).parts, row_step);
  const Partition panels =
      Partition::at_most(ceil_div(shape.columns, kernels.panel_columns), column_limit / kernels.panel_columns);

  GemmTasks best{.cycles = std::numeric_limits<double>::infinity()};
  const int64_t extra_parts = 2 * int64_t{host.threads()};
  const int64_t most_row_parts =
      std::clamp(shape.rows / kernels.tile_rows, least_row_parts, least_row_parts + extra_parts);
  for (int64_t i = least_row_parts; i <= most_row_parts; i += row_step) {
    for (int64_t j = panels.parts; j <= std::clamp(panels.count, panels.parts, panels.parts + 2 * extra_parts); ++j) {
      GemmTasks tasks{{shape.rows, i}, {panels.count, j}, weights_stay, own_rows};
      tasks.cycles = estimate_cycles(host, shape, tasks);
      if (tasks.cycles < best.cycles) best = tasks;
    }
  }
  return best;
}

}  // namespace temper::cpu
