#include "cuda/test_gpu.h"

#include <set>
#include <tuple>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/loop/candidates.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/primitives.h"
#include "fake_gpu/fake_gpu.h"

namespace temper::testing {
namespace {

class EveryKindOfSchedule final : public Tactic {
 public:
  explicit EveryKindOfSchedule(const cuda::Gpu& gpu) : gpu_(gpu), tactic_(cuda::make_loop_tactic(gpu)) {}

  std::string_view name() const override { return tactic_->name(); }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (!problem.program) return {};
    Proposal proposal;
    std::set<std::tuple<cuda::Along, bool, int, bool, bool, int>> kinds;
    for (const auto& [s, estimate_us] : cuda::rank_schedules(problem, context.typical, gpu_.info())) {
      const int reach = s.group_size == 1 ? 0 : s.group_size * s.member_stride() <= cuda::kWarpThreads ? 1 : 2;
      if (kinds.emplace(s.along, s.width > 1, reach, s.splits > 1, s.unroll, s.transpose_axis).second) {
        proposal.candidates.push_back({s.str(), estimate_us});
      }
    }
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    return tactic_->compile(problem, config, context, code);
  }

 private:
  const cuda::Gpu& gpu_;
  std::unique_ptr<Tactic> tactic_;
};

/// The fake runs one block at a time, so it has no clusters.
class NormsThatRunHere final : public Tactic {
 public:
  std::string_view name() const override { return tactic_->name(); }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    Proposal proposal = tactic_->propose(problem, context);
    std::erase_if(proposal.candidates, [](const Candidate& candidate) {
      return !has_real_gpu() && candidate.config.ends_with("kernels=1") && !candidate.config.ends_with("=1,kernels=1");
    });
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    return tactic_->compile(problem, config, context, code);
  }

 private:
  std::unique_ptr<Tactic> tactic_ = cuda::make_group_norm_tactic(*test_gpu());
};

class TestDevice final : public Device {
 public:
  Location location() const override { return device_->location(); }
  std::string name() const override { return device_->name(); }
  std::string fingerprint() const override { return device_->fingerprint(); }
  Memory allocate(int64_t size_bytes) override { return device_->allocate(size_bytes); }
  std::unique_ptr<Stream> create_stream() override { return device_->create_stream(); }
  std::span<const Tactic* const> tactics() const override { return tactics_; }
  bool has_attention_kernel(const Attention& /*op*/, const Types& /*inputs*/) const override { return false; }
  bool reads_channel_slices() const override { return true; }

 private:
  std::shared_ptr<Device> device_ = make_cuda_device(test_gpu());
  EveryKindOfSchedule loops_{*test_gpu()};
  std::unique_ptr<Tactic> primitives_ = cuda::make_primitive_tactic(*test_gpu());
  NormsThatRunHere norms_;
  std::vector<const Tactic*> tactics_{&loops_, &norms_, primitives_.get()};
};

}  // namespace

bool has_real_gpu() { return has_nvidia_hardware(); }

const std::shared_ptr<const cuda::Gpu>& test_gpu() {
  static const std::shared_ptr<const cuda::Gpu> gpu =
      has_real_gpu() ? std::make_shared<cuda::Gpu>(cuda::system_driver(), 0, cuda::compile_with_nvrtc)
                     : make_fake_gpu();
  return gpu;
}

const std::shared_ptr<Device>& test_device() {
  static const std::shared_ptr<Device> device = std::make_shared<TestDevice>();
  return device;
}

void expect_correct(std::string_view graph_text, const GraphCase& options) {
  expect_matches_reference(test_device(), graph_text, options);
}

void expect_schedules_correct(std::string_view graph_text, const GraphCase& options, int on_fake) {
  expect_tactic_matches_reference(test_device(), kLoopTactic, graph_text, options, has_real_gpu() ? 1000 : on_fake);
}

}  // namespace temper::testing
