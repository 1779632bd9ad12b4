// Transposed convolutions as an implicit GEMM for each phase. A task does every phase along the width of its lines, so
// that its epilogue meets adjacent pixels.
#include <algorithm>

#include "backends/cpu/gemm/conv_phases.h"
#include "backends/cpu/gemm/gemm_blocking.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/gemm/tap_packing.h"
#include "backends/cpu/tactics.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

class TransposedLaunch final : public PackedLaunch {
 public:
  explicit TransposedLaunch(const Setting& setting)
      : PackedLaunch(setting),
        conv_(*setting.problem.as<ConvProblem>(), setting.bindings),
        epilogue_(host_, setting.problem, setting.bindings,
                  {most_lines_ * pieces_.largest(), panel_groups_.largest() * kernels_.panel_columns}, workspace_) {
    int64_t first_k = 0;
    for (const ConvPhase& depth : phases_.axes[0]) {
      for (const ConvPhase& height : phases_.axes[1]) {
        for (const ConvPhase& width : phases_.axes[2]) {
          ConvGeometry phase = conv_;
          phase.is_transposed = false;
          phase.axes = {depth.axis, height.axis, width.axis};
          gemms_.push_back({ConvRows(phase, most_lines_ * phase_pixels_, host_.threads(), workspace_), first_k,
                            Runs::of(phase).length, cut_depth(Runs::of(phase), kDepthLimit)});
          first_k += phase.taps() * channels_;
        }
      }
    }
  }

 private:
  static constexpr int64_t kDepthLimit = 512;
  static constexpr int64_t kMostLines = 32;

  struct PhaseGemm {
    ConvRows rows;
    int64_t first_k;
    int64_t run_length;
    std::vector<DepthBlock> blocks;
  };
  /// Some lines of one phase along the depth and the height. If there are several, they are whole.
  struct Task {
    int64_t line_phase;
    int64_t first_line;
    int64_t lines;
    int64_t first_pixel;
    int64_t end_pixel;
    int64_t group;
    int64_t first_panel;
    int64_t end_panel;
  };

  int64_t line_phases() const { return conv_.axes[0].stride * conv_.height().stride; }
  const ConvPhase& depth_of(int64_t line_phase) const { return phases_.axes[0][line_phase / conv_.height().stride]; }
  const ConvPhase& height_of(int64_t line_phase) const { return phases_.axes[1][line_phase % conv_.height().stride]; }

  /// Of the phase that has the most.
  int64_t lines_each() const {
    return conv_.images * ceil_div(conv_.axes[0].output, conv_.axes[0].stride) *
           ceil_div(conv_.height().output, conv_.height().stride);
  }

  /// The GEMM rows of a task: enough to pay for reading the weights, and no more than stay in L2.
  int64_t row_limit() const {
    const int64_t rows = host_.level2_bytes / 12 / std::clamp<int64_t>(channels_, 1, kDepthLimit);
    return std::clamp<int64_t>(std::min(rows, 1024 / conv_.width().stride), 24, 192);
  }

  int64_t tasks_for_each_column() const { return line_groups_ * pieces_.parts * line_phases() * conv_.groups; }

  // The sums of a task take at most half of L2.
  Partition cut_panels() const {
    const int64_t sums = most_lines_ * pieces_.largest() * kernels_.panel_columns;
    const int64_t parts = std::max(Partition::at_most(panels_.count(), host_.level2_bytes / 8 / sums).parts,
                                   ceil_div(4 * int64_t{host_.threads()}, tasks_for_each_column()));
    return {panels_.count(), std::min(parts, panels_.count())};
  }

  Task task_at(int64_t index) const {
    const auto next = [&](int64_t count) { return std::exchange(index, index / count) % count; };
    const int64_t panels = next(panel_groups_.parts);
    const int64_t group = next(conv_.groups);
    const int64_t phase = next(line_phases());
    const int64_t piece = next(pieces_.parts);
    const Partition lines{conv_.images * depth_of(phase).axis.output * height_of(phase).axis.output, line_groups_};
    return {phase, lines.begin(index),          lines.size(index),        pieces_.begin(piece), pieces_.end(piece),
            group, panel_groups_.begin(panels), panel_groups_.end(panels)};
  }

  Corner corner_of(const Task& task, int64_t line) const {
    const ConvPhase& depth = depth_of(task.line_phase);
    const ConvPhase& height = height_of(task.line_phase);
    const int64_t plane = line / height.axis.output;
    const int64_t z = depth.first_output + plane % depth.axis.output * depth.output_step;
    const int64_t y = height.first_output + line % height.axis.output * height.output_step;
    const int64_t output_line = (plane / depth.axis.output * conv_.axes[0].output + z) * conv_.height().output + y;
    return {0, output_line * conv_.width().output + task.first_pixel,
            task.group * columns_ + panels_.first_column(task.first_panel)};
  }

  void multiply_phase(const Task& task, int64_t residue, std::span<const Destination> lines, const float* x,
                      const float* weights, void* workspace, int thread) const {
    const ConvPhase& width = phases_.axes[2][residue];
    const int64_t first = width.outputs_before(task.first_pixel);
    const int64_t pixels = width.outputs_before(task.end_pixel) - first;
    if (pixels == 0) return;
    const PhaseGemm& gemm = gemms_[task.line_phase * conv_.width().stride + residue];
    const Rows rows =
        gemm.rows.find(x, task.first_line * width.axis.output + first, task.lines * pixels, workspace, thread);
    for (const DepthBlock& block : gemm.blocks) {
      const int64_t first_k = gemm.first_k + block.first_run * gemm.run_length + block.skip;
      const auto slice = [&](int64_t panel) {
        return panels_.slice(weights, panel, first_k, block.runs * block.length);
      };
      for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) {
        for (int64_t line = 0; line < task.lines; ++line) {
          Destination to = lines[line].at(width.first_output + first * width.output_step - task.first_pixel,
                                          panels_.first_column(panel) - panels_.first_column(task.first_panel));
          to.row_stride *= width.output_step;
          to.residual_stride *= width.output_step;
          kernels_.multiply(
              {.rows = {.count = pixels,
                        .stride = rows.stride,
                        .table = rows.table + block.first_run * rows.stride + line * pixels,
                        .taps = block.runs,
                        .skip = task.group * channels_ + block.skip},
               .depth = block.length,
               .panel = slice(panel).data(),
               .columns = panels_.columns(panel),
               .to = &block == &gemm.blocks.back() ? to : Destination{to.data, to.row_stride},
               .accumulates = &block != &gemm.blocks.front(),
               .fetch_ahead = line == 0 && panel + 1 < task.end_panel ? slice(panel + 1) : std::span<const float>()});
        }
      }
    }
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    host_.pool.run(tasks_for_each_column() * panel_groups_.parts, [&](int64_t index, int thread) {
      const Task task = task_at(index);
      if (task.lines == 0) return;
      const TileSize size{task.end_pixel - task.first_pixel,
                          panels_.first_column(task.end_panel) - panels_.first_column(task.first_panel)};
      std::array<Destination, kMostLines> lines;
      for (int64_t i = 0; i < task.lines; ++i)
        lines[i] = epilogue_.open(arguments, thread, corner_of(task, task.first_line + i), i * size.rows);
      for (int64_t residue = 0; residue < conv_.width().stride; ++residue) {
        poll_interruption();
        multiply_phase(task, residue, lines, x, weights + task.group * panels_.elements(), arguments.workspace, thread);
      }
      for (int64_t i = 0; i < task.lines; ++i)
        epilogue_.close(arguments, thread, corner_of(task, task.first_line + i), lines[i], size);
    });
  }

  const GemmKernels& kernels_ = gemm_kernels(host_.instructions);
  ConvGeometry conv_;
  ConvPhases phases_{conv_};
  // Of one group.
  int64_t channels_ = conv_.input_channels / conv_.groups;
  int64_t columns_ = conv_.output_channels / conv_.groups;
  Panels panels_{kernels_, columns_, conv_.taps() * channels_};
  Partition pieces_ = Partition::at_most(conv_.width().output, row_limit() * conv_.width().stride);  // Of a line.
  int64_t phase_pixels_ = ceil_div(pieces_.largest(), conv_.width().stride);
  int64_t most_lines_ = pieces_.parts > 1 ? 1 : std::clamp<int64_t>(row_limit() / phase_pixels_, 1, kMostLines);
  int64_t line_groups_ = Partition::at_most(lines_each(), most_lines_).parts;
  Partition panel_groups_ = cut_panels();
  BoundEpilogue epilogue_;
  std::vector<PhaseGemm> gemms_;
};

/// The window's taps, phase by phase.
Ints taps_by_phase(const ConvGeometry& conv) {
  const ConvPhases phases(conv);
  Ints taps;
  for (const ConvPhase& depth : phases.axes[0]) {
    for (const ConvPhase& height : phases.axes[1]) {
      for (const ConvPhase& width : phases.axes[2])
        std::ranges::copy(taps_of_phases(conv, depth, height, width), std::back_inserter(taps));
    }
  }
  return taps;
}

class TransposedConvTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "transposed_conv"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr || !conv->is_transposed || conv->window.rank() > ConvGeometry::kMostAxes) return {};
    if (!is_float(conv->x.dtype) || !fits_f32(conv->x.dtype))
      return Proposal::decline(text("{} is no float that fits f32", conv->x.dtype));
    if (!is_fixed_constant(problem, conv->w)) return Proposal::decline("the weights are not constant");
    if (!ConvPhases::are_few(*conv)) return Proposal::decline("the strides are too long");
    const ConvGeometry geometry(*conv, context.typical);
    const int64_t phases = checked_product(conv->window.strides);
    const GemmShape shape{geometry.groups,
                          geometry.output_pixels(),
                          geometry.output_channels / geometry.groups,
                          {ceil_div(geometry.taps(), phases), geometry.input_channels / geometry.groups}};
    // Without strides it only has shorter rows than `gemm`.
    return {{{"", 1.1 * plan_tasks(host_, shape, 512).cycles / kCyclesPerUs}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    const auto* conv = problem.as<ConvProblem>();
    TEMPER_CHECK(conv != nullptr && conv->is_transposed && ConvPhases::are_few(*conv));
    return make_packed_kernel(
        host_, problem, context, tap_packing(host_, conv->groups, taps_by_phase(ConvGeometry(*conv, context.typical))),
        [](const PackedLaunch::Setting& setting) { return std::make_unique<TransposedLaunch>(setting); });
  }
};

}  // namespace

std::unique_ptr<Tactic> make_transposed_conv_tactic(const Host& host) {
  return std::make_unique<TransposedConvTactic>(host);
}

}  // namespace temper::cpu
