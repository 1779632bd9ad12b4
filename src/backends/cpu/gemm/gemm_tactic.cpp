// Matmuls and convolutions as GEMMs, whose activations are read in place and whose weights are packed.
//
// Narrow floats are widened to f32, except that the `bf16_gemm` tactic takes bf16 two at a time. So are 8-bit integers,
// unless they can be taken four at a time: sums of 256 products of them are below 2^24 and so are exact, and are then
// added up as i32. Constant weights stay narrow in memory, and are widened a slice at a time.
#include <algorithm>

#include "backends/cpu/gemm/gemm_blocking.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panel_packing.h"
#include "backends/cpu/gemm/quads.h"
#include "backends/cpu/simd/bf16_pairs.h"
#include "backends/cpu/tactics.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

constexpr int64_t kExactIntegerDepth = 256;
constexpr int64_t kLongestDepth = 1 << 20;

GemmShape shape_of(const Problem& problem, const Bindings& bindings) {
  if (const auto* conv = problem.as<ConvProblem>()) {
    const ConvGeometry geometry(*conv, bindings);
    return {geometry.groups, geometry.output_pixels(), geometry.output_channels / geometry.groups, Runs::of(geometry)};
  }
  const BoundView x(GemmOperands::of(problem).x, bindings);
  const BoundView w(GemmOperands::of(problem).w, bindings);
  return {checked_product({x.shape.begin(), x.shape.end() - 2}),
          x.size_from_end(2),
          w.size_from_end(2),
          {1, x.size_from_end(1)}};
}

std::optional<int64_t> groups_of(const Problem& problem) {
  const auto* conv = problem.as<ConvProblem>();
  return conv == nullptr ? std::nullopt : std::optional(conv->groups);
}

/// Threads that own columns would each widen all the rows.
BandSize band_size_of(const PackedLaunch::Setting& setting, int64_t depth_limit) {
  const View& x = GemmOperands::of(setting.problem).x;
  if (x.dtype == DType::kF32) return {};
  const GemmShape shape = shape_of(setting.problem, setting.bindings);
  const GemmTasks tasks = plan_tasks(setting.host, shape, depth_limit);
  if (!tasks.threads_own_rows && tasks.panels.parts > 1) return {};
  if (const auto* conv = setting.problem.as<ConvProblem>()) {
    const ConvGeometry geometry(*conv, setting.bindings);
    return band_size_for(geometry, ceil_div(tasks.rows.largest() - 1, geometry.width().output) + 1);
  }
  const BoundView rows(x, setting.bindings);
  const bool are_dense = rows.stride_from_end(1) == 1 && rows.stride_from_end(2) == shape.depth.length;
  return {are_dense ? tasks.rows.largest() * shape.depth.length : 0};
}

Rescaling::Sums sums_of([[maybe_unused]] const GemmKernels& kernels, [[maybe_unused]] PanelFunction multiply) {
#ifdef __x86_64__
  if (multiply == kernels.multiply_quads || multiply == kernels.multiply_bounded_quads)
    return Rescaling::Sums::kScalable;
#endif
  return Rescaling::Sums::kInDestination;
}

class GemmLaunch final : public PackedLaunch {
 public:
  GemmLaunch(const Setting& setting, int64_t depth_limit, PanelFunction multiply)
      : PackedLaunch(setting, band_size_of(setting, depth_limit)),
        kernels_(gemm_kernels(host_.instructions)),
        multiply_(multiply),
        shape_(shape_of(setting.problem, setting.bindings)),
        w_(GemmOperands::of(setting.problem).w, setting.bindings),
        weight_size_bytes_(dtype_size_bytes(setting.weights.dtype())),
        matrices_(w_, groups_of(setting.problem)),
        panels_(matrices_.panels(kernels_)),
        depth_blocks_(cut_depth(shape_.depth, depth_limit)),
        tasks_(plan_tasks(host_, shape_, depth_limit)),
        largest_{tasks_.rows.largest(), tasks_.panels.largest() * kernels_.panel_columns},
        epilogue_(host_, setting.problem, setting.bindings, largest_, workspace_, sums_of(kernels_, multiply)) {
    if (const auto* conv = setting.problem.as<ConvProblem>()) {
      conv_rows_.emplace(ConvGeometry(*conv, setting.bindings), largest_.rows, host_.threads(), workspace_);
    }
    if (setting.weights.dtype() != DType::kF32) {
      widening_ = {
          workspace_.add<float>(std::min(depth_limit, shape_.total_depth()) * kernels_.panel_columns, host_.threads()),
          Converter(host_.instructions, setting.weights.dtype(), DType::kF32)};
    }
    if (is_integer(w_.dtype)) {
      integers_ = {workspace_.add<float>(largest_.rows * kernels_.panel_columns, host_.threads()),
                   find_cast(host_.instructions, DType::kF32, DType::kI32),
                   find_map(host_.instructions, ScalarOp::kAdd, DType::kI32)};
    }
  }

 private:
  struct Task {
    int64_t matrix = 0;
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_panel = 0;
    int64_t end_panel = 0;
  };
  struct IntegerSums {
    Region partial;
    MapFunction convert;
    MapFunction add;
  };
  struct Widening {
    Region slice;
    Converter convert;
  };

  int64_t task_count() const { return shape_.matrices * tasks_.rows.parts * tasks_.panels.parts; }

  // Tasks are numbered so that a thread's consecutive tasks are adjacent in memory.
  Task task_at(int64_t index) const {
    const Partition& rows = tasks_.rows;
    const Partition& panels = tasks_.panels;
    int64_t matrix = index / (rows.parts * panels.parts);
    int64_t within = index % (rows.parts * panels.parts);
    if (conv_rows_) {  // Groups share their pixels, so they are neighbours.
      matrix = index % shape_.matrices;
      within = index / shape_.matrices;
    }
    const bool by_rows = tasks_.threads_own_rows;
    const int64_t row_part = by_rows ? within / panels.parts : within % rows.parts;
    const int64_t panel_part = by_rows ? within % panels.parts : within / rows.parts;
    return {matrix, rows.begin(row_part), rows.size(row_part), panels.begin(panel_part), panels.end(panel_part)};
  }

  /// The memory of the packed weights, whatever their type.
  std::span<const float> slice(const float* weights, const Task& task, int64_t panel, const DepthBlock& block) const {
    // Panels are whole vectors wide, so that even rows of bytes are whole floats.
    const auto in_floats = [&](int64_t elements) { return elements * weight_size_bytes_ / int64_t{sizeof(float)}; };
    const int64_t first = matrices_.index_for(task.matrix) * panels_.elements() + panels_.offset(panel) +
                          (block.first_run * shape_.depth.length + block.skip) * panels_.width(panel);
    return {weights + in_floats(first),
            static_cast<size_t>(in_floats(block.runs * block.length * panels_.width(panel)))};
  }

  const float* widened(std::span<const float> packed, void* workspace, int thread) const {
    if (!widening_) return packed.data();
    auto* const wide = widening_->slice.in<float>(workspace, thread);
    widening_->convert(packed.data(), wide, static_cast<int64_t>(packed.size_bytes()) / weight_size_bytes_);
    return wide;
  }

  /// The weights that come after those of this panel and depth block.
  std::span<const float> next_slice(const float* weights, int64_t index, const Task& task, int64_t panel,
                                    const DepthBlock& block) const {
    if (panel + 1 < task.end_panel) return slice(weights, task, panel + 1, block);
    if (&block != &depth_blocks_.back()) return slice(weights, task, task.first_panel, *(&block + 1));
    if (index + 1 == task_count()) return {};
    const Task next = task_at(index + 1);
    return slice(weights, next, next.first_panel, depth_blocks_.front());
  }

  /// The share of the next task's rows that is fetched during this panel and depth block.
  std::span<const float> next_rows(const Rows& rows, const Task& task, int64_t panel, const DepthBlock& block) const {
    const int64_t panels = task.end_panel - task.first_panel;
    const Partition shares{rows.count * shape_.depth.length, panels * count_of(depth_blocks_)};
    const int64_t share = (&block - depth_blocks_.data()) * panels + panel - task.first_panel;
    return {rows.first + rows.count * rows.stride + shares.begin(share), static_cast<size_t>(shares.size(share))};
  }

  /// `last` is what the thread's previous task had.
  Rows rows_of(const float* x, const Task& task, Rows last, void* workspace, int thread) const {
    if (!conv_rows_) {
      const int64_t stride = x_view().stride_from_end(2);
      const int64_t first = x_view().matrix_offset(task.matrix) + task.first_row * stride;
      return {task.rows, readable(x, {first, first + task.rows * stride}, workspace, thread) + first, stride};
    }
    Rows rows = last;
    if (last.table == nullptr || task.matrix == 0) {
      const ConvGeometry& conv = conv_rows_->geometry();
      const int64_t width = conv.width().output;
      const Band band = band_for(conv, task.first_row / width, (task.first_row + task.rows - 1) / width);
      rows = conv_rows_->find(readable(x, band, workspace, thread), task.first_row, task.rows, workspace, thread);
    }
    rows.skip = task.matrix * shape_.depth.length;
    return rows;
  }

  static Rows part_of(Rows rows, const DepthBlock& block) {
    rows.taps = block.runs;
    rows.skip += block.skip;
    if (rows.table == nullptr) {
      rows.first += block.skip;
    } else {
      rows.table += block.first_run * rows.stride;
    }
    return rows;
  }

  void multiply_integers(PanelGemm gemm, void* workspace, int thread) const {
    const Slab total = Slab::of(gemm.to.data, gemm.to.row_stride);
    const bool accumulates = std::exchange(gemm.accumulates, false);
    gemm.to = {integers_->partial.in<float>(workspace, thread), kernels_.panel_columns};
    kernels_.multiply(gemm);
    const Slab partial = Slab::of(gemm.to.data, gemm.to.row_stride);
    integers_->convert({accumulates ? partial : total, {partial}, gemm.rows.count, gemm.columns});
    if (accumulates) integers_->add({total, {total, partial}, gemm.rows.count, gemm.columns});
  }

  void run_task(int64_t index, const Task& task, const Rows& rows, const float* weights, const Arguments& arguments,
                int thread) const {
    const int64_t first_column = panels_.first_column(task.first_panel);
    const Corner corner = conv_rows_ ? Corner{0, task.first_row, task.matrix * shape_.columns + first_column}
                                     : Corner{task.matrix, task.first_row, first_column};
    const Destination finished = epilogue_.open(arguments, thread, corner);
    for (const DepthBlock& block : depth_blocks_) {
      const Destination to =
          &block == &depth_blocks_.back() ? finished : Destination{finished.data, finished.row_stride};
      for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) {
        PanelGemm gemm{.rows = part_of(rows, block),
                       .depth = block.length,
                       .panel = widened(slice(weights, task, panel, block), arguments.workspace, thread),
                       .columns = panels_.columns(panel),
                       .to = to.at(0, panels_.first_column(panel) - first_column),
                       .accumulates = &block != &depth_blocks_.front(),
                       .fetches_destination = streams_ && epilogue_.is_direct(),
                       .fetch_ahead = next_slice(weights, index, task, panel, block)};
        if (streams_ && tasks_.weights_stay && !conv_rows_) gemm.fetch_ahead = next_rows(rows, task, panel, block);
        if (integers_) {
          multiply_integers(gemm, arguments.workspace, thread);
        } else {
          multiply_(gemm);
        }
      }
    }
    epilogue_.close(arguments, thread, corner, finished,
                    {task.rows, panels_.first_column(task.end_panel) - first_column});
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    host_.pool.run(bundles_.parts, [&](int64_t bundle, int thread) {
      Rows rows;
      for (int64_t index = bundles_.begin(bundle); index < bundles_.end(bundle); ++index) {
        poll_interruption();
        const Task task = task_at(index);
        rows = rows_of(x, task, rows, arguments.workspace, thread);
        run_task(index, task, rows, weights, arguments, thread);
      }
    });
  }

  const GemmKernels& kernels_;
  PanelFunction multiply_;
  GemmShape shape_;
  BoundView w_;
  int64_t weight_size_bytes_;
  WeightMatrices matrices_;
  Panels panels_;
  std::vector<DepthBlock> depth_blocks_;
  GemmTasks tasks_;
  // Small matrices are handed out several at a time.
  Partition bundles_ = shape_.matrices > 1 ? split_into_tasks(host_, task_count(), tasks_.cycles* host_.threads())
                                           : Partition::at_most(task_count(), 1);
  TileSize largest_;
  BoundEpilogue epilogue_;
  std::optional<ConvRows> conv_rows_;
  std::optional<IntegerSums> integers_;
  std::optional<Widening> widening_;
};

/// The K block sizes to try. The first keeps a panel and a block of rows in L2, and is the best on most processors. The
/// others keep the panel in L1, or store the sums less often.
Ints depth_limits(int64_t depth, int64_t most) {
  if (most < kLongestDepth) return {most};
  Ints limits = {384};
  if (depth > 128) limits.push_back(128);
  if (depth > 384) limits.push_back(1024);
  return limits;
}

class GemmTactic final : public HostTactic {
 public:
  enum class Bf16 : bool { kWidened, kInPairs };

  GemmTactic(const Host& host, Bf16 bf16) : HostTactic(host), takes_pairs_(bf16 == Bf16::kInPairs) {}

  std::string_view name() const override { return takes_pairs_ ? "bf16_gemm" : "gemm"; }

  Proposal propose(const Problem& given, const TacticContext& context) const override {
    const auto* conv = given.as<ConvProblem>();
    if (conv == nullptr && given.as<MatMulProblem>() == nullptr) return {};
    const std::optional<Problem> quads = find_quads(given);
    if (takes_pairs_ && !quads) {
      if (GemmOperands::of(given).x.dtype != DType::kBF16) return {};
      return Proposal::decline(can_multiply_bf16_pairs(host_.instructions) ? "K is not in adjacent pairs"
                                                                           : "this processor lacks AVX-512 BF16");
    }
    const Problem& problem = quads ? *quads : given;
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    if (!fits_f32(x.dtype) || !fits_f32(w.dtype)) return Proposal::decline(text("{} does not fit f32", x.dtype));
    if (conv != nullptr && conv->window.rank() > ConvGeometry::kMostAxes)
      return Proposal::decline("too many spatial axes");

    const GemmShape shape = shape_of(problem, context.typical);
    const double weight_bytes = 4 * static_cast<double>(element_count(w.shape).evaluate(context.typical));
    const double memory_cycles = weight_bytes / kMemoryBytesPerCycle / host_.threads();
    const double packing_cycles = is_fixed_constant(problem, w) ? 0 : memory_cycles;
    Proposal proposal;
    const Form form = form_for(problem, quads.has_value());
    for (const int64_t limit : depth_limits(shape.total_depth(), form.most_depth)) {
      const double cycles =
          std::max(form.step_cost * plan_tasks(host_, shape, limit).cycles, memory_cycles) + packing_cycles;
      proposal.candidates.push_back(
          {text("depth={}", limit), cycles / kCyclesPerUs * (proposal.candidates.empty() ? 1 : 1.05)});
    }
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& given, std::string_view config, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    std::shared_ptr<const Problem> quads;  // The kernel keeps it alive.
    if (std::optional<Problem> found = find_quads(given)) quads = std::make_shared<const Problem>(std::move(*found));
    if (takes_pairs_ && !quads) fail(Code::kUnsupported, "{} does not take this {}", name(), given.kind());
    const Problem& problem = quads ? *quads : given;
    const Form form = form_for(problem, quads != nullptr);
    const int64_t depth_limit = std::min(config_value(config, "depth", 1, kLongestDepth), form.most_depth);
    return make_packed_kernel(host_, problem, context, panel_packing(host_, groups_of(problem)),
                              [depth_limit, form, quads](const PackedLaunch::Setting& setting) {
                                return std::make_unique<GemmLaunch>(setting, depth_limit, form.multiply);
                              });
  }

 private:
  struct Form {
    PanelFunction multiply;
    int64_t most_depth;
    double step_cost = 1;  ///< The time of a step along K, against one in f32.
  };

  Form form_for(const Problem& problem, bool has_quads) const {
    const GemmKernels& kernels = gemm_kernels(host_.instructions);
    if (takes_pairs_) {
      constexpr int64_t kOneDepth = 384;  // What cannot win is not worth tuning.
      return are_bf16_pairs_fast(host_) ? Form{kernels.multiply_bf16_pairs, kLongestDepth}
                                        : Form{kernels.multiply_bf16_pairs, kOneDepth, 6};
    }
    if (!has_quads)
      return {kernels.multiply, is_integer(GemmOperands::of(problem).w.dtype) ? kExactIntegerDepth : kLongestDepth};
    if (has_int8_dot(host_.instructions)) return {kernels.multiply_quads, kLongestDepth};
    if (kernels.multiply_bounded_quads != nullptr &&
        has_bounded_pairs(*problem.constants[GemmOperands::of(problem).w.input]))
      return {kernels.multiply_bounded_quads, kLongestDepth, 2};
    return {paired_bytes_kernel(host_.instructions), kPairedDepth, 2.5};
  }

  /// Or pairs.
  std::optional<Problem> find_quads(const Problem& problem) const {
    if (takes_pairs_) return can_multiply_bf16_pairs(host_.instructions) ? in_bf16_pairs(problem) : std::nullopt;
    const bool has_kernel = has_int8_dot(host_.instructions) || paired_bytes_kernel(host_.instructions) != nullptr;
    return has_kernel ? in_quads(problem) : std::nullopt;
  }

  bool takes_pairs_;
};

}  // namespace

std::unique_ptr<Tactic> make_gemm_tactic(const Host& host) {
  return std::make_unique<GemmTactic>(host, GemmTactic::Bf16::kWidened);
}

std::unique_ptr<Tactic> make_bf16_gemm_tactic(const Host& host) {
  return std::make_unique<GemmTactic>(host, GemmTactic::Bf16::kInPairs);
}

}  // namespace temper::cpu
