#include "passes/precision/error_budget.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/ops.h"
#include "passes/patterns.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// The most groups of layers to measure. Each costs a plan and a run of every sample.
constexpr int kMostRuns = 32;

/// For each node, the number of its run. A run starts at a GEMM, so that an epilogue stays with its GEMM.
std::vector<int> split_into_runs(const Graph& graph) {
  std::vector<int> runs;
  int64_t gemms = 0;
  for (const Node& node : graph.nodes) {
    gemms += is_gemm(node.op) || node.op.is<Attention>() || node.op.is<Loop>() || node.op.is<If>() ? 1 : 0;
    runs.push_back(static_cast<int>(gemms));
  }
  if (gemms >= kMostRuns) {
    for (int& run : runs) run = static_cast<int>(int64_t{run} * kMostRuns / (gemms + 1));
  }
  return runs;
}

double worst_error(const Graph& graph, const Samples& samples, const SampleList& expected) {
  double worst = 0;
  int sample = 0;
  samples.for_each(graph, {}, [&](const Tensors& actual) {
    const Tensors wanted = expected[sample++];
    for (int i = 0; i < count_of(wanted); ++i) worst = std::max(worst, output_error(actual[i], wanted[i]));
  });
  return worst;
}

}  // namespace

double output_error(const Tensor& actual, const Tensor& expected) {
  if (is_float(expected.dtype()) || is_float(actual.dtype())) return relative_error(actual, expected);
  if (actual.shape() != expected.shape()) return std::numeric_limits<double>::infinity();
  const Ints got = to_ints(actual);
  const Ints wanted = to_ints(expected);
  double differing = 0;
  for (std::size_t i = 0; i < got.size(); ++i) differing += got[i] != wanted[i] ? 1 : 0;
  return got.empty() ? 0 : differing / static_cast<double>(got.size());
}

BudgetChoice meet_error_budget(const Graph& graph, const ReducePrecision& reduce, const Samples& samples,
                               const SampleList& expected, double max_error) {
  const std::vector<int> run_of = split_into_runs(graph);
  const int run_count = run_of.empty() ? 0 : run_of.back() + 1;
  const int most_trials = 2 + run_count + static_cast<int>(std::bit_width(static_cast<unsigned>(run_count)));
  int trials = 0;
  const auto try_sparing = [&](const Axes& runs) {
    samples.progress("meeting the error budget", trials++, most_trials);
    BudgetChoice choice;
    for (const int run : run_of) choice.is_spared.push_back(std::count(runs.begin(), runs.end(), run) > 0);
    choice.error = worst_error(reduce(choice.is_spared), samples, expected);
    return choice;
  };

  BudgetChoice none = try_sparing({});
  none.error_without_sparing = none.error;
  if (none.error <= max_error) return none;
  Axes worst_first = axis_range(0, run_count);
  BudgetChoice best = try_sparing(worst_first);
  if (!(best.error <= max_error)) {
    fail(Code::kInvalidArgument,
         "the error budget of {:g} cannot be met: the error is {:.2g} even with every layer widened\n"
         "note: narrow inputs and outputs, and layers whose precision was set by name, are never widened",
         max_error, best.error);
  }

  std::vector<double> own_error;
  for (int run = 0; run < run_count; ++run) {
    Axes others = axis_range(0, run_count);
    others.erase(others.begin() + run);
    own_error.push_back(try_sparing(others).error);
  }
  std::stable_sort(worst_first.begin(), worst_first.end(), [&](int a, int b) { return own_error[a] > own_error[b]; });
  // Only a choice that was seen to meet the budget is returned, so it does not matter if the error is not monotonic.
  for (int too_few = 0, enough = run_count; enough - too_few > 1;) {
    const int count = (too_few + enough) / 2;
    BudgetChoice choice = try_sparing(Axes(worst_first.begin(), worst_first.begin() + count));
    const bool is_enough = choice.error <= max_error;
    (is_enough ? enough : too_few) = count;
    if (is_enough) best = std::move(choice);
  }
  best.error_without_sparing = none.error;
  return best;
}

}  // namespace temper
