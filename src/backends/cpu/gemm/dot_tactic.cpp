// Convolutions and linear layers with very few outputs, such as those that end in an image, a mask or a waveform. A
// GEMM has the outputs along the lanes and would leave most idle, so here each is a dot product with K along the lanes.
#include <algorithm>

#include "backends/cpu/gemm/conv_rows.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/simd/direct_conv.h"
#include "backends/cpu/tactics.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

/// Of one group.
struct DotShape {
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  Runs depth;

  static DotShape of(const Problem& problem, const Bindings& bindings) {
    if (const auto* conv = problem.as<ConvProblem>()) {
      const ConvGeometry geometry(*conv, bindings);
      return {conv->groups, geometry.output_pixels(), geometry.output_channels / conv->groups, Runs::of(geometry)};
    }
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    return {1, x.shape[0].evaluate(bindings), w.shape[0].evaluate(bindings), {1, x.shape[1].evaluate(bindings)}};
  }

  double cycles(const Host& host) const {
    const auto vectors = static_cast<double>(ceil_div(depth.length, gemm_kernels(host.instructions).lanes));
    const auto outputs = static_cast<double>(columns);
    // Each run has its address to find, and each output its lanes to add up.
    const double row = static_cast<double>(depth.count) * (3 + vectors * (0.5 + 0.5 * outputs)) + 8 * outputs;
    return static_cast<double>(groups) * static_cast<double>(rows) * row;
  }
};

class DotLaunch final : public PackedLaunch {
 public:
  explicit DotLaunch(const Setting& setting)
      : PackedLaunch(setting),
        shape_(DotShape::of(setting.problem, setting.bindings)),
        blocks_(Partition::at_most(shape_.rows, std::min(kBlockRows, ceil_div(shape_.rows, host_.threads())))),
        tasks_(split_into_tasks(host_, blocks_.parts, shape_.cycles(host_))),
        epilogue_(host_, setting.problem, setting.bindings, {blocks_.largest(), shape_.groups * shape_.columns},
                  workspace_) {
    if (const auto* conv = setting.problem.as<ConvProblem>())
      conv_rows_.emplace(ConvGeometry(*conv, setting.bindings), blocks_.largest(), host_.threads(), workspace_);
  }

 private:
  static constexpr int64_t kBlockRows = 128;

  void run_block(int64_t block, const float* x, const float* weights, const Arguments& arguments, int thread) const {
    const Corner corner{0, blocks_.begin(block), 0};
    const int64_t count = blocks_.size(block);
    const int64_t stride = x_view().strides[0];
    Rows rows = conv_rows_ ? conv_rows_->find(x, corner.row, count, arguments.workspace, thread)
                           : Rows{count, x + corner.row * stride, stride};
    const Destination to = epilogue_.open(arguments, thread, corner);
    for (int64_t group = 0; group < shape_.groups; ++group, rows.skip += shape_.depth.length) {
      const int64_t column = group * shape_.columns;
      kernels_.multiply({rows, shape_.depth.length, weights + column * shape_.depth.count * shape_.depth.length,
                         shape_.columns, to.at(0, column)});
    }
    epilogue_.close(arguments, thread, corner, to, {count, shape_.groups * shape_.columns});
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      for (int64_t block = tasks_.begin(task); block < tasks_.end(task); ++block) {
        poll_interruption();
        run_block(block, x, weights, arguments, thread);
      }
    });
  }

  const DirectConvKernels& kernels_ = direct_conv_kernels(host_.instructions);
  DotShape shape_;
  Partition blocks_;
  Partition tasks_;
  BoundEpilogue epilogue_;
  std::optional<ConvRows> conv_rows_;
};

class DotTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "dot"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr ? problem.as<MatMulProblem>() == nullptr : conv->window.rank() > ConvGeometry::kMostAxes)
      return {};
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    if ((conv == nullptr && x.shape.size() != 2) || !is_float(x.dtype) || !fits_f32(x.dtype) || !w.is_dense())
      return {};
    const DotShape shape = DotShape::of(problem, context.typical);
    if (2 * shape.columns > gemm_kernels(host_.instructions).lanes || shape.depth.length < 3) return {};
    return {{{"", shape.cycles(host_) / kCyclesPerUs / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    const auto measure = [](const BoundView& w) { return checked_product(w.shape); };
    const auto pack = [=](const BoundView& w, const float* from, float* to) { std::copy_n(from, measure(w), to); };
    return make_packed_kernel(
        host_, problem, context, {.name = "dense", .measure = measure, .pack = pack},
        [](const PackedLaunch::Setting& setting) { return std::make_unique<DotLaunch>(setting); });
  }
};

}  // namespace

std::unique_ptr<Tactic> make_dot_tactic(const Host& host) { return std::make_unique<DotTactic>(host); }

}  // namespace temper::cpu
