// The tactic that runs any problem's loop program.
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/loop/parallel_loop.h"
#include "backends/cpu/loop/window_reduction.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

std::span<const std::byte> constant_weights(const Problem& problem) {
  if (problem.as<MatMulProblem>() == nullptr && problem.as<ConvProblem>() == nullptr) return {};
  const std::optional<Tensor>& weights = problem.constants[GemmOperands::of(problem).w.input];
  if (!weights) return {};
  return {static_cast<const std::byte*>(weights->data()), static_cast<size_t>(weights->size_bytes())};
}

class LoopLaunch final : public HostLaunch {
 public:
  LoopLaunch(const Host& host, const loop::Program& program, std::span<const std::byte> weights)
      : loop_(host, program, workspace_), weights_(weights) {}

  std::span<const std::byte> packed_weights() const override { return weights_; }
  void run(const Arguments& arguments, Stream& /*stream*/) override { loop_.run(arguments); }

 private:
  ParallelLoop loop_;
  std::span<const std::byte> weights_;
};

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Host& host, const Problem& problem)
      : host_(host), program_(*problem.program), weights_(constant_weights(problem)) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const loop::Program fixed = loop::specialise(program_, bindings);
    if (std::unique_ptr<Launch> pooling = bind_window_reduction(host_, fixed)) return pooling;
    return std::make_unique<LoopLaunch>(host_, fixed, weights_);
  }

 private:
  const Host& host_;
  const loop::Program& program_;
  std::span<const std::byte> weights_;
};

class LoopTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return kLoopTactic; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (!problem.program) return {};
    constexpr double kFlopsPerUs = 4000;
    constexpr double kBytesPerUs = 10000;
    const double time_us = static_cast<double>(problem.flops().evaluate(context.typical)) / kFlopsPerUs +
                           static_cast<double>(problem.traffic_bytes().evaluate(context.typical)) / kBytesPerUs;
    return {{{"", 1 + time_us / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    TEMPER_CHECK(problem.program);
    return std::make_unique<LoopKernel>(host_, problem);
  }
};

}  // namespace

std::unique_ptr<Tactic> make_loop_tactic(const Host& host) { return std::make_unique<LoopTactic>(host); }

}  // namespace temper::cpu
