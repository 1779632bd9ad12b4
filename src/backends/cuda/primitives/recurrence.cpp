// A recurrence never returns to the host. It is one persistent kernel if a cluster's registers hold its weights, and
// otherwise a chain of launches, each of which fetches its weights during the one before. Large batches use the tensor
// cores.
#include <algorithm>

#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

constexpr std::string_view kPersistentConfig = "persistent";
constexpr std::string_view kMmaConfig = "mma";
constexpr std::string_view kShortMmaConfig = "mma,rows=16";  // Twice the blocks, where there is room for them.
constexpr int64_t kMostBlockWarps = 32;
constexpr int64_t kMostClusterBlocks = 8;
constexpr int64_t kMostHeldWeights = 128;  // For each lane.

int64_t hidden_size(const Problem& problem) { return problem.inputs.at(1).dim(1).value(); }

/// How many blocks share a sequence in the persistent kernel, or 0 if that cannot be.
int64_t cluster_blocks(const GpuInfo& gpu, int64_t hidden) {
  const int64_t most = gpu.architecture >= 90 ? kMostClusterBlocks : 1;
  if (hidden > most * kMostBlockWarps) return 0;
  return hidden <= kMostBlockWarps ? 1 : most;
}

bool can_use_mma(const GpuInfo& gpu, int64_t hidden) { return gpu.architecture >= 80 && hidden % 4 == 0; }

/// What a block takes at a time.
struct RecurrenceTiling {
  std::string_view file = "recurrence.cuh";
  int64_t units = 4;
  int64_t rows = 4;
  int64_t warps = 4;
  int64_t blocks_per_processor = 4;
  int64_t cluster = 0;  ///< Blocks per cluster; 0 unless the kernel is persistent.
};

RecurrenceTiling choose_tiling(const PrimitiveRequest& request) {
  const int64_t hidden = hidden_size(request.problem);
  if (request.config.starts_with(kMmaConfig) && can_use_mma(request.gpu.info(), hidden))
    return {.file = "recurrence_mma.cuh",
            .units = 8,
            .rows = request.config == kShortMmaConfig ? 16 : 32,
            .warps = 8,
            .blocks_per_processor = 1};
  if (const int64_t cluster = cluster_blocks(request.gpu.info(), hidden);
      request.config == kPersistentConfig && cluster > 0) {
    const int64_t units = ceil_div(hidden, cluster);
    return {.units = units, .rows = 1, .warps = units, .blocks_per_processor = 1, .cluster = cluster};
  }
  return {.rows = request.problem.inputs.at(0).dim(1) == 1 ? 1 : 4};
}

class RecurrenceKernel final : public Kernel {
 public:
  RecurrenceKernel(const PrimitiveRequest& request, const Recurrence& op)
      : op_(op),
        x_shape_(request.problem.inputs.at(0).shape),
        hidden_(hidden_size(request.problem)),
        sm_count_(request.gpu.info().sm_count),
        tiling_(choose_tiling(request)),
        function_(request.compile(tiling_.file, definitions(request.problem, request.allow_tf32))) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const int64_t steps = x_shape_[0].evaluate(bindings);
    const int64_t batch = x_shape_[1].evaluate(bindings);
    const RecurrenceTiling& t = tiling_;
    const int64_t across = t.cluster > 0 ? t.cluster : ceil_div(hidden_, t.units);
    // Each row of blocks reads all the weights, so there are only enough to fill the GPU.
    const int64_t down = std::clamp<int64_t>(sm_count_ * t.blocks_per_processor / across, 1, ceil_div(batch, t.rows));
    const LaunchShape shape{{across, down}, {kWarpThreads * t.warps}, {std::max<int64_t>(t.cluster, 1)}};
    const int64_t launches = t.cluster > 0 ? 1 : steps;
    const int64_t gate_bytes = 4 * batch * hidden_;
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      void* last = arguments.inputs[3];
      for (int64_t step = 0; step < launches; ++step) {
        void* const x = advanced(arguments.inputs[0], step * gate_bytes * op_.gate_count());
        void* const next = advanced(arguments.outputs[0], step * gate_bytes * op_.state_count());
        function_.launch(stream, shape,
                         KernelArguments(x, arguments.inputs[1], arguments.inputs[2], last, next, steps, batch));
        last = next;
      }
    };
    return std::make_unique<SimpleLaunch>(static_cast<int>(std::min<int64_t>(launches, INT32_MAX)), 0, run);
  }

 private:
  std::string definitions(const Problem& problem, bool allow_tf32) const {
    return text(
        "constexpr int kHidden = {}, kGates = {}, kStates = {};\n"
        "constexpr int kRows = {}, kWarps = {}, kClusterBlocks = {};\n"
        "constexpr bool kIsRelu = {}, kHoldsWeights = {}, kHasConstantWeights = {}, kSplitsFloats = {};\n",
        hidden_, op_.gate_count(), op_.state_count(), tiling_.rows, tiling_.warps, tiling_.cluster,
        op_.cell == RecurrentCell::kRelu, op_.gate_count() * ceil_div(hidden_, kWarpThreads) <= kMostHeldWeights,
        problem.constants.at(1).has_value(), !allow_tf32);
  }

  Recurrence op_;
  Shape x_shape_;
  int64_t hidden_;
  int64_t sm_count_;
  RecurrenceTiling tiling_;
  Function function_;
};

}  // namespace

std::vector<Candidate> recurrence_candidates(const GpuInfo& gpu, const Problem& problem, const Bindings& typical) {
  const Ints x = evaluate(problem.inputs.at(0).shape, typical);
  const auto steps = static_cast<double>(x[0]);
  const double multiply_adds = static_cast<double>(x[1] * x[2]) * static_cast<double>(hidden_size(problem));
  // It rounds differently from the others, and a recurrence may amplify that, so it is never compared with them.
  constexpr double kLeastForMma = 1 << 24;
  if (can_use_mma(gpu, hidden_size(problem)) && x[1] >= 12 && multiply_adds >= kLeastForMma) {
    const double estimate_us = steps * (3 + multiply_adds / (4e5 * gpu.sm_count));
    const bool has_room = ceil_div(x[1], 16) * ceil_div(hidden_size(problem), 8) <= gpu.sm_count;
    return {{std::string(kMmaConfig), estimate_us},
            {std::string(kShortMmaConfig), estimate_us * (has_room ? 0.7 : 1.1)}};
  }
  std::vector<Candidate> candidates = {{"", steps * (2 + multiply_adds / (1e5 * gpu.sm_count))}};
  if (const int64_t cluster = cluster_blocks(gpu, hidden_size(problem)); cluster > 0) {
    const auto rounds = static_cast<double>(ceil_div(x[1] * cluster, gpu.sm_count));
    candidates.push_back({std::string(kPersistentConfig), steps * rounds * 1.5});
  }
  return candidates;
}

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Recurrence& op) {
  return std::make_unique<RecurrenceKernel>(request, op);
}

}  // namespace temper::cuda
