#include "backends/cuda/loop/loop_tactic.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "backends/cuda/codegen/lanes.h"
#include "backends/cuda/loop/candidates.h"
#include "backends/cuda/loop/host_sizes.h"
#include "backends/cuda/loop/loop_source.h"
#include "backends/cuda/loop/transposed_constants.h"

namespace temper::cuda {
namespace {

struct Stage {
  Function function;
  int splits = 1;
};

class LoopLaunch final : public Launch {
 public:
  LoopLaunch(const std::vector<Stage>& stages, BoundOperands operands, const LaunchShape& shape,
             int64_t workspace_bytes)
      : stages_(stages), operands_(std::move(operands)), shape_(shape), workspace_bytes_(workspace_bytes) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  int kernel_count() const override { return count_of(stages_); }

  void run(const Arguments& arguments, Stream& stream) override {
    KernelArguments values;
    operands_.add_to(values, arguments);
    values.add(arguments.workspace);
    for (const Stage& stage : stages_) {
      shape_.grid.y = stage.splits;
      stage.function.launch(stream, shape_, values);
    }
  }

 private:
  const std::vector<Stage>& stages_;
  BoundOperands operands_;
  LaunchShape shape_;
  int64_t workspace_bytes_;
};

/// Whether neighbouring points gather single elements from unrelated places, and do so often. Each then takes a whole
/// sector from L2, unless L1 still has it.
bool gathers_many_elements(const loop::Program& program, const Bindings& typical) {
  constexpr double kManyReads = 1 << 20;
  if (program.parallel.empty() || !program.reduced.empty()) return false;
  const Lanes lanes(program, Along::kParallel, 2);
  const auto gathers = std::ranges::count_if(lanes.program().code, [&](const loop::Instruction& instruction) {
    return instruction.kind == loop::Instruction::Kind::kLoad && !instruction.operands.empty() &&
           lanes.varies(instruction.operands[0]);
  });
  double reads = static_cast<double>(gathers);
  for (const loop::Axis& axis : program.parallel) reads *= static_cast<double>(axis.extent.evaluate(typical));
  return reads >= kManyReads;
}

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Gpu& gpu, const Problem& problem, const loop::Program& program, const Schedule& schedule,
             HostSizes sizes, const Bindings& typical, CodeCache& code)
      : sizes_(std::move(sizes)), operands_(program), block_threads_(schedule.block_threads()) {
    LoopSource source = print_loop(problem, program, operands_, schedule);
    const bool prefers_l1 = gathers_many_elements(program, sizes_.added_to(typical));
    for (LoopSource::Stage& stage : source.stages) {
      const KernelSource kernel{.name = problem.name, .text = std::move(stage.text), .prefers_l1 = prefers_l1};
      stages_.push_back({Function(gpu, kernel, code), stage.splits});
    }
    blocks_ = source.blocks;
    workspace_bytes_ = source.workspace_bytes;
  }

  std::unique_ptr<Launch> bind(const Bindings& given) const override {
    const Bindings bindings = sizes_.added_to(given);
    const LaunchShape shape{.grid = {blocks_.evaluate(bindings)}, .block = {block_threads_}};
    BoundOperands operands = operands_.bind(bindings);
    for (const auto& [input, copy] : copies_) operands.fix_input(input, copy.get());
    return std::make_unique<LoopLaunch>(stages_, std::move(operands), shape, workspace_bytes_.evaluate(bindings));
  }

  bool reads_input(int input) const override { return !copies_.contains(input); }
  void keep_copy(int input, Memory copy) { copies_[input] = std::move(copy); }

 private:
  HostSizes sizes_;
  Operands operands_;
  int block_threads_;
  std::vector<Stage> stages_;
  std::map<int, Memory> copies_;  // Read in place of these inputs.
  Dim blocks_;
  Dim workspace_bytes_;
};

// Each candidate costs a compilation, so only those are proposed that could gain something worth having.
std::size_t candidates_worth_timing(const Problem& problem, double best_estimate_us) {
  if (problem.as<LoopProblem>() == nullptr) return 2;  // Other tactics nearly always win.
  if (problem.program->reduced.empty()) return best_estimate_us < 1.1 ? 1 : 3;
  return 6;
}

// The estimates are fitted to memory-bound steps. Without tuning, a GEMM runs as a loop only where that is clearly
// better.
double with_handicap(const Problem& problem, double estimate_us) {
  return problem.as<LoopProblem>() != nullptr ? estimate_us : 1 + 1.5 * estimate_us;
}

using Way = std::tuple<Along, int, int, bool, bool, int>;
Way way_of(const Schedule& s) { return {s.along, s.width, s.group_size, s.splits > 1, s.unroll, s.transpose_axis}; }

class LoopTactic final : public Tactic {
 public:
  explicit LoopTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return kLoopTactic; }

  Proposal propose(const Problem& given, const TacticContext& context) const override {
    if (!given.program) return {};
    Problem problem = given;
    const HostSizes sizes(*problem.program);
    const std::vector<RankedSchedule> ranked = rank_schedules(problem, sizes.added_to(context.typical), gpu_.info());
    const std::size_t most = candidates_worth_timing(problem, ranked[0].estimate_us);
    Proposal proposal;
    // Block size matters least, so only the best-ranked kind of schedule is tried with several block sizes.
    std::set<Way> ways;
    for (const auto& [schedule, estimate_us] : ranked) {
      if (proposal.candidates.size() == most || estimate_us > 2 * ranked[0].estimate_us) break;
      if (ways.insert(way_of(schedule)).second || (ways.size() == 1 && proposal.candidates.size() == 1)) {
        proposal.candidates.push_back({schedule.str(), with_handicap(problem, estimate_us)});
      }
    }
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& given, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    if (!given.program) fail(Code::kDamagedEngine, "a {} step cannot run as a loop", given.kind());
    Problem problem = given;
    const HostSizes sizes(*problem.program);
    const Schedule schedule = Schedule::parse(config, *problem.program);
    if (!schedule.transpose_constants)
      return std::make_unique<LoopKernel>(gpu_, problem, *problem.program, schedule, sizes, context.typical, code);
    const TransposedConstants transposed = transpose_constants(problem);
    auto kernel =
        std::make_unique<LoopKernel>(gpu_, problem, transposed.program, schedule, sizes, context.typical, code);
    for (const TransposedConstants::Input& input : transposed.inputs) {
      const Tensor transposed = input.transposed();
      kernel->keep_copy(input.input, gpu_.upload(transposed.data(), transposed.size_bytes()));
    }
    return kernel;
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_loop_tactic(const Gpu& gpu) { return std::make_unique<LoopTactic>(gpu); }

std::unique_ptr<Kernel> compile_loop(const Gpu& gpu, const Problem& problem, const loop::Program& program,
                                     const Bindings& typical, CodeCache& code) {
  loop::Program shorter = program;
  const HostSizes sizes(shorter);
  // Ranked for the same GPU everywhere, since the choice is not part of the caller's configuration.
  const Schedule schedule = rank_schedules(shorter, sizes.added_to(typical), GpuInfo::typical(90))[0].schedule;
  return std::make_unique<LoopKernel>(gpu, problem, shorter, schedule, sizes, typical, code);
}

}  // namespace temper::cuda
