// A CPU with extra tactics that misbehave on demand, and with made-up times.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/cpu_device.h"
#include "backends/device.h"
#include "backends/region_tactic.h"
#include "plan/separate_steps.h"

namespace temper::testing {

/// Runs the loop tactic's kernel, and then does what its configuration says.
class RiggedTactic final : public Tactic {
 public:
  explicit RiggedTactic(const Tactic& loop) : loop_(loop) {}

  std::string_view name() const override { return "rigged"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    Proposal proposal;
    const double estimate_us = loop_.propose(problem, context).candidates[0].estimate_us;
    for (const std::string& config : configs)
      proposal.candidates.push_back({config, estimate_us * 0.9, config == "handicapped" ? 4.0 : 1.0});
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    if (config == "uncompilable") fail(Code::kDevice, "the compiler crashed");
    const std::string inner = loop_.propose(problem, context).candidates[0].config;
    return std::make_unique<RiggedKernel>(loop_.compile(problem, inner, context, code), config,
                                          size_bytes(problem.outputs[0]).value());
  }

  struct RiggedLaunch final : Launch {
    int64_t workspace_bytes() const override { return inner->workspace_bytes(); }
    void run(const Arguments& arguments, Stream& stream) override {
      if (config == "failing") fail(Code::kDevice, "the launch failed");
      if (config != "idle") inner->run(arguments, stream);
      if (config == "wrong") std::memset(arguments.outputs[0], 0, output_bytes / 2);
      if (config == "overrunning") static_cast<char*>(arguments.outputs[0])[output_bytes] = 0;
    }
    std::unique_ptr<Launch> inner;
    std::string config;
    int64_t output_bytes = 0;
  };

  std::vector<std::string> configs;

 private:
  struct RiggedKernel final : Kernel {
    RiggedKernel(std::unique_ptr<Kernel> kernel, std::string_view how, int64_t bytes)
        : inner(std::move(kernel)), config(how), output_bytes(bytes) {}
    std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
      auto launch = std::make_unique<RiggedLaunch>();
      launch->inner = inner->bind(bindings);
      launch->config = config;
      launch->output_bytes = output_bytes;
      return launch;
    }
    std::unique_ptr<Kernel> inner;
    std::string config;
    int64_t output_bytes;
  };

  const Tactic& loop_;
};

/// Takes two or three steps, by running the loop tactic's kernels in turn. Then it does what its configuration says.
class RiggedRegionTactic final : public RegionTactic {
 public:
  explicit RiggedRegionTactic(const Tactic& loop) : loop_(loop) {}

  std::string_view name() const override { return "rigged_region"; }
  bool may_take(std::span<const Problem* const> steps) const override {
    return !config.empty() && steps.size() <= longest;
  }
  bool stores_intermediates() const override { return may_store; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    double estimate_us = 0;
    for (const RegionPart& part : parts_if_taken(problem))
      estimate_us += loop_.propose(part.problem, context).candidates[0].estimate_us;
    return estimate_us > 0 ? Proposal{{{config, 0.5 * estimate_us}}} : Proposal{};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view how, const TacticContext& context,
                                  CodeCache& code) const override {
    if (how == "uncompilable") fail(Code::kDevice, "the compiler crashed");
    auto kernel = std::make_unique<InTurn>();
    kernel->parts = parts_of(problem);
    kernel->config = how;
    for (const RegionPart& part : kernel->parts) {
      const std::string inner = loop_.propose(part.problem, context).candidates[0].config;
      kernel->kernels.push_back(loop_.compile(part.problem, inner, context, code));
    }
    return kernel;
  }

  std::string config;
  size_t longest = 2;
  bool may_store = false;

 private:
  struct InTurn final : Kernel {
    std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
      auto launch = std::make_unique<RiggedTactic::RiggedLaunch>();
      launch->inner = run_in_turn(parts, kernels, bindings);
      launch->config = config;
      launch->output_bytes = size_bytes(parts.back().problem.outputs[0]).evaluate(bindings);
      return launch;
    }
    std::vector<RegionPart> parts;
    std::vector<std::unique_ptr<Kernel>> kernels;
    std::string config;
  };

  const Tactic& loop_;
};

/// Whatever misbehaves is the fastest: then "quick", then "slow", then the loop tactic, then "slowest".
class RiggedStream final : public Stream {
 public:
  RiggedStream(std::unique_ptr<Stream> inner, int& timings, double unit_us)
      : inner_(std::move(inner)), timings_(timings), unit_us_(unit_us) {}

  void redirect(std::optional<std::uintptr_t> /*native_stream*/) override {}
  void upload(void* to, const void* from, int64_t size_bytes) override { inner_->upload(to, from, size_bytes); }
  void download(void* to, const void* from, int64_t size_bytes) override { inner_->download(to, from, size_bytes); }
  void copy(void* to, const void* from, int64_t size_bytes) override { inner_->copy(to, from, size_bytes); }
  void synchronize() override {}
  void run(std::span<const Call> calls) override { inner_->run(calls); }
  std::unique_ptr<Recording> record(std::span<const Call> /*calls*/) override { return nullptr; }
  std::vector<double> time_each_ms(int /*count*/, const std::function<void()>& /*enqueue*/) override { return {}; }

  double time_us(std::span<const Call> calls) override {
    ++timings_;
    const auto* rigged = dynamic_cast<const RiggedTactic::RiggedLaunch*>(calls[0].launch);
    if (rigged != nullptr && rigged->config == "slowest") return 12 * unit_us_;
    return unit_us_ * (rigged == nullptr ? 9 : rigged->config == "slow" ? 5 : rigged->config == "quick" ? 3 : 1);
  }

 private:
  std::unique_ptr<Stream> inner_;
  int& timings_;
  double unit_us_;
};

class RiggedDevice final : public Device {
 public:
  Location location() const override { return {kind}; }
  std::string name() const override { return "rigged"; }
  std::string fingerprint() const override { return "rigged"; }
  Memory allocate(int64_t size_bytes) override { return cpu_->allocate(size_bytes); }
  std::unique_ptr<Stream> create_stream() override {
    return std::make_unique<RiggedStream>(cpu_->create_stream(), timings, unit_us);
  }
  std::span<const Tactic* const> tactics() const override { return tactics_; }
  bool has_attention_kernel(const Attention& /*op*/, const Types& /*inputs*/) const override { return false; }
  std::optional<double> floor_us(const Problem& /*problem*/, const Bindings& /*sizes*/) const override {
    return 2 * unit_us / 5;
  }

  void offer(std::vector<std::string> configs) { rigged_.configs = std::move(configs); }

  void offer_regions(std::string config, size_t longest = 2) {
    for_regions_.config = std::move(config);
    for_regions_.longest = longest;
  }
  void let_regions_store_intermediates() { for_regions_.may_store = true; }

  Location::Kind kind = Location().kind;  ///< A GPU's candidates are compiled in the background.
  int timings = 0;
  double unit_us = 1;

 private:
  const Tactic& loop() const {
    return **std::find_if(cpu_->tactics().begin(), cpu_->tactics().end(),
                          [](auto* tactic) { return tactic->name() == kLoopTactic; });
  }

  std::shared_ptr<Device> cpu_ = open_cpu_device(1);
  RiggedTactic rigged_{loop()};
  RiggedRegionTactic for_regions_{loop()};
  std::array<const Tactic*, 3> tactics_ = {&loop(), &rigged_, &for_regions_};
};

}  // namespace temper::testing
