#include "backends/cuda/libraries/library_tactic.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "backends/cuda/libraries/library_estimate.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "ir/checks.h"
#include "loop/lower.h"
#include "loop/overflow_checks.h"
#include "loop/program_writer.h"
#include "support/log.h"

namespace temper::cuda {
namespace {

// The libraries' first suggestion is often not their fastest, and the fifth hardly ever is.
constexpr int kFusedRanks = 4;
constexpr int kSeparateRanks = 3;

std::string config_of(bool is_fused, int rank) { return text("{},{}", is_fused ? "fused" : "separate", rank); }

/// The position in the step's body of the check on the GEMM's own result, if it can overflow f16 and do harm.
std::optional<int> gemm_overflow_check(const Problem& problem) {
  const auto& nodes = problem.body->nodes;
  const ValueId result = loop::find_anchor(*problem.body)->outputs[0];
  const auto found = std::ranges::find_if(nodes, [&](const Node& node) {
    return is_check(node.op) && is_overflow_check(node.op.as<Map>()->op) && node.inputs[0] == result;
  });
  return found != nodes.end() ? std::optional(static_cast<int>(found - nodes.begin())) : std::nullopt;
}

/// Applies that check to the GEMM as a second pass loads it from its last input. An overflow is an infinity by then, so
/// that is made a number which fails the check.
loop::Program with_gemm_check(const loop::Program& pass, const Problem& problem, int check) {
  const auto load_checked = [&](loop::ProgramWriter& writer,
                                const loop::Instruction& load) -> std::optional<loop::Register> {
    if (load.kind != loop::Instruction::Kind::kLoad || load.buffer != count_of(pass.inputs) - 1) return std::nullopt;
    const auto bound = [&](double sign) {
      return writer.add({.dtype = DType::kF32, .float_value = sign * loop::kBeyondF16});
    };
    const ScalarOp op = problem.body->nodes[check].op.as<Map>()->op;
    loop::Register value = writer.add(load);
    if (op != ScalarOp::kCheckPositiveOverflow) value = writer.map(ScalarOp::kMax, {value, bound(-1)});
    if (op != ScalarOp::kCheckNegativeOverflow) value = writer.map(ScalarOp::kMin, {value, bound(1)});
    return writer.add({.kind = loop::Instruction::Kind::kMap,
                       .dtype = DType::kF32,
                       .operands = {value},
                       .op = op,
                       .int_value = check});
  };
  return loop::rewritten(pass, loop::frame_of(pass), [](const Dim& dim) { return dim; }, load_checked);
}

/// The GEMM goes to the start of the workspace, where the epilogue reads it.
class TwoPassLaunch final : public Launch {
 public:
  TwoPassLaunch(std::unique_ptr<Launch> gemm, std::unique_ptr<Launch> epilogue, int64_t gemm_bytes, size_t input_count)
      : gemm_(std::move(gemm)),
        epilogue_(std::move(epilogue)),
        gemm_bytes_(round_up(gemm_bytes, 256)),
        inputs_(input_count) {}

  int64_t workspace_bytes() const override {
    return gemm_bytes_ + std::max(gemm_->workspace_bytes(), epilogue_->workspace_bytes());
  }
  int kernel_count() const override { return gemm_->kernel_count() + epilogue_->kernel_count(); }

  void run(const Arguments& arguments, Stream& stream) override {
    void* const rest = static_cast<char*>(arguments.workspace) + gemm_bytes_;
    const std::array<void*, 1> gemm = {arguments.workspace};
    gemm_->run({arguments.inputs, gemm, rest}, stream);
    std::copy(arguments.inputs.begin(), arguments.inputs.end(), inputs_.begin());
    inputs_.back() = arguments.workspace;
    epilogue_->run({inputs_, arguments.outputs, rest, arguments.status}, stream);
  }

 private:
  std::unique_ptr<Launch> gemm_;
  std::unique_ptr<Launch> epilogue_;
  int64_t gemm_bytes_;
  std::vector<void*> inputs_;
};

class LibraryKernel final : public Kernel {
 public:
  using Bind = std::function<std::unique_ptr<Launch>(const Bindings&, int rank)>;

  LibraryKernel(Bind bind, int rank) : bind_(std::move(bind)), rank_(rank) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    if (!any_shape) return bind_rank(bindings, rank_);
    for (const int rank : {rank_, 0}) {
      try {
        return bind_rank(bindings, rank);
      } catch (const Error& error) {
        if (error.code() != Code::kUnsupported) throw;
      }
    }
    return any_shape->bind(bindings);
  }

  std::unique_ptr<Launch> bind_rank(const Bindings& bindings, int rank) const {
    std::unique_ptr<Launch> gemm = bind_(bindings, rank);
    if (!epilogue) return gemm;
    return std::make_unique<TwoPassLaunch>(std::move(gemm), epilogue->bind(bindings), gemm_bytes.evaluate(bindings),
                                           epilogue_input_count);
  }

  std::unique_ptr<Kernel> epilogue;
  Dim gemm_bytes;
  size_t epilogue_input_count = 0;
  /// The fallback for dynamic sizes that the library cannot run, such as K = 0.
  std::unique_ptr<Kernel> any_shape;

 private:
  Bind bind_;
  int rank_;
};

std::atomic<bool> is_exiting = false;

}  // namespace

std::string why_unusable(LibraryId id, const Library& library, const GpuInfo& gpu) {
  if (!library.is_open() || gpu.real_architecture() >= kOldestForCuda13) return library.failure;
  const bool is_cudnn = id == LibraryId::kCudnn;
  const std::pair version(std::stoi(library.version), std::stoi(library.version.substr(library.version.find('.') + 1)));
  if (version < (is_cudnn ? std::pair(9, 11) : std::pair(13, 0))) return {};
  return text("{} {} does not support sm_{}; install the Python package {}", library.name, library.version,
              gpu.architecture, is_cudnn ? "\"nvidia-cudnn-cu12<9.11\"" : "nvidia-cublas-cu12");
}

Proposal LibraryTactic::propose(const Problem& problem, const TacticContext& context) const {
  const Epilogue* epilogue = epilogue_of(problem);
  if (epilogue == nullptr) return {};
  if (std::string reason = objection(problem); !reason.empty()) return Proposal::decline(std::move(reason));
  if (!gpu_.is_present()) return Proposal::decline("the library needs the GPU itself to choose a kernel");
  if (std::string reason = why_unusable(library_, open_library(library_), gpu_.info()); !reason.empty()) {
    if (!has_warned_.exchange(true)) log(LogLevel::kWarning, "the tactic {} is dropped: {}", name(), reason);
    return Proposal::decline(std::move(reason));
  }

  const double estimate = library_estimate_us(problem, operand_type(problem), gpu_.info(), context);
  const bool is_fused = epilogue->simple && can_fuse(problem, *epilogue->simple);
  Proposal proposal;
  for (int rank = 0; is_fused && rank < kFusedRanks; ++rank)
    proposal.candidates.push_back({config_of(true, rank), estimate * (1 + 0.02 * rank)});
  for (int rank = 0; rank < (is_fused ? 1 : kSeparateRanks); ++rank)
    proposal.candidates.push_back({config_of(false, rank), 2 + estimate * (1.3 + 0.02 * rank)});
  return proposal;
}

std::unique_ptr<Kernel> LibraryTactic::compile(const Problem& problem, std::string_view config,
                                               const TacticContext& context, CodeCache& code) const {
  const Epilogue* epilogue = epilogue_of(problem);
  const int rank = config.empty() ? -1 : config.back() - '0';
  const bool is_fused = config == config_of(true, rank);
  if (epilogue == nullptr || !objection(problem).empty() || rank < 0 ||
      (is_fused ? !epilogue->simple || !can_fuse(problem, *epilogue->simple) : config != config_of(false, rank)))
    fail(Code::kUnsupported, "{} has no configuration {} for this step", name(), quote(config));

  const DType dtype = operand_type(problem);
  const std::optional<int> check = is_fused ? std::nullopt : gemm_overflow_check(problem);
  const DType stored = !is_float(dtype) ? DType::kI32 : check && can_store_f32() ? DType::kF32 : dtype;
  const LibraryJob job{stored, is_fused ? epilogue->simple : std::nullopt, rank, context.allow_tf32};
  const auto bind_job = [this, &problem, job](const Bindings& bindings, int chosen_rank) {
    const Gpu::Scope scope(gpu_);
    LibraryJob chosen = job;
    chosen.rank = chosen_rank;
    return bind(problem, chosen, bindings);
  };
  auto kernel = std::make_unique<LibraryKernel>(bind_job, rank);
  {
    const std::shared_lock untimed = gpu_.between_timings();
    bind_job(context.typical, rank);  // Finds out now, while there are other choices, whether the library can do it.
  }
  if (!is_fused) {
    loop::Program pass = epilogue->as_separate_pass(stored);
    if (check && stored == DType::kF16) pass = with_gemm_check(pass, problem, *check);
    kernel->epilogue = compile_loop(gpu_, problem, pass, context.typical, code);
    kernel->gemm_bytes = pass.inputs.back().span_elements * dtype_size_bytes(stored);
    kernel->epilogue_input_count = pass.inputs.size();
  }
  if (!loop::free_symbols(*problem.program).empty())
    kernel->any_shape = compile_loop(gpu_, problem, *problem.program, context.typical, code);
  return kernel;
}

void watch_for_exit() {
  std::atexit([] { is_exiting = true; });
}
bool process_is_exiting() { return is_exiting; }

}  // namespace temper::cuda
