// Matmuls and convolutions of bf16 by constant weights on AMX, at any size.
//
// A task goes through its panels a few at a time, and for each few through its rows a block at a time. The block's sums
// then get their epilogue while they are in L1, and meanwhile the next few panels are fetched.
#include <algorithm>

#include "backends/cpu/gemm/amx_blocking.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panel_packing.h"
#include "backends/cpu/gemm/quads.h"
#include "backends/cpu/simd/amx.h"
#include "backends/cpu/tactics.h"
#include "support/interruption.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

struct AmxConfig {
  int64_t row_kib;  ///< What a task's rows may take.
  int64_t panels;   ///< How many are multiplied with a block of rows before the next block.

  std::string to_text() const { return text("row_kib={} panels={}", row_kib, panels); }
  static AmxConfig parse(std::string_view config) {
    return {config_value(config, "row_kib", 1, 1 << 16), config_value(config, "panels", 1, 64)};
  }
};

class AmxLaunch final : public HostLaunch {
 public:
  AmxLaunch(const Host& host, const Problem& problem, const Bindings& bindings, const WeightSource& weights,
            AmxConfig config)
      : host_(host),
        config_(config),
        is_matmul_(problem.as<MatMulProblem>() != nullptr),
        conv_(geometry_as_conv(problem, bindings)),
        steps_(TileSteps::of(conv_)),
        tasks_(plan_tile_tasks(host, conv_, steps_, config.row_kib << 10)),
        rows_(conv_, BoundView(GemmOperands::of(problem).x, bindings), is_matmul_, steps_, tasks_.largest_box()),
        panels_(gemm_kernels(host.instructions), conv_.output_channels / conv_.groups, steps_.count * steps_.depth,
                kTileBlockSide),
        weights_(weights, bindings, workspace_),
        patches_(workspace_.add(rows_.patch_bytes(), checked_mul(host.threads(), tasks_.boxes.largest()))),
        epilogue_(host, problem, bindings, {kTileBlockSide, config.panels * kTileBlockSide}, workspace_,
                  Rescaling::Sums::kRaw),
        patched_(host.threads()) {}

  std::span<const std::byte> packed_weights() const override { return weights_.constant_bytes(); }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    std::ranges::fill(patched_, -1);
    host_.pool.run(task_count(), [&](int64_t index, int thread) {
      const Task task = task_at(index);
      const Worker worker{arguments, thread, task};
      if (std::exchange(patched_[thread], task.row_part) != task.row_part) {
        for (int64_t box = task.first_box; box < task.end_box; ++box)
          rows_.prepare(arguments, tasks_.box(box), patch_of(worker, box));
      }
      const Partition sweeps = Partition::at_most(task.end_panel - task.first_panel, config_.panels);
      for (int64_t i = 0; i < sweeps.parts; ++i) {
        poll_interruption();
        const int64_t end_panel = task.first_panel + sweeps.end(i);
        sweep(worker, task.first_panel + sweeps.begin(i), end_panel,
              i + 1 < sweeps.parts ? weights_of(task.group, end_panel, task.first_panel + sweeps.end(i + 1))
                                   : first_weights_after(index));
      }
    });
  }

 private:
  struct Task {
    int64_t row_part;
    int64_t first_box;
    int64_t end_box;
    int64_t group;
    int64_t first_panel;
    int64_t end_panel;
  };
  struct Worker {
    const Arguments& arguments;
    int thread;
    const Task& task;
  };
  using Bytes = std::span<const std::byte>;

  int64_t task_count() const { return tasks_.boxes.parts * conv_.groups * tasks_.panels.parts; }

  Task task_at(int64_t index) const {
    const int64_t group = index % conv_.groups;
    index /= conv_.groups;
    const Partition& boxes = tasks_.boxes;
    const Partition& panels = tasks_.panels;
    const int64_t row_part = tasks_.threads_own_rows ? index / panels.parts : index % boxes.parts;
    const int64_t panel_part = tasks_.threads_own_rows ? index % panels.parts : index / boxes.parts;
    return {row_part, boxes.begin(row_part),    boxes.end(row_part),
            group,    panels.begin(panel_part), panels.end(panel_part)};
  }

  std::byte* patch_of(const Worker& worker, int64_t box) const {
    return patches_.in(worker.arguments.workspace,
                       worker.thread * tasks_.boxes.largest() + box - worker.task.first_box);
  }

  Bytes weights_of(int64_t group, int64_t first_panel, int64_t end_panel) const {
    const int64_t end = end_panel == panels_.count() ? panels_.elements() : panels_.offset(end_panel);
    const int64_t first = panels_.offset(first_panel);
    return packed_weights().subspan((group * panels_.elements() + first) * sizeof(float),
                                    (end - first) * sizeof(float));
  }

  Bytes first_weights_after(int64_t index) const {
    if (tasks_.weights_stay || index + 1 == task_count()) return {};
    const Task next = task_at(index + 1);
    return weights_of(next.group, next.first_panel, std::min(next.end_panel, next.first_panel + config_.panels));
  }

  static Bytes take(Bytes& bytes, size_t most) {
    const Bytes taken = bytes.first(std::min(most, bytes.size()));
    bytes = bytes.subspan(taken.size());
    return taken;
  }

  /// The rows after the block's, if they are read in place for the first time and lie close together.
  Bytes rows_after(const TileGemm& gemm, int64_t rows_left) const {
    const int64_t depth = steps_.count * steps_.depth;
    if (rows_.patch_bytes() != 0 || gemm.row_stride < depth || gemm.row_stride > 2 * depth) return {};
    const int64_t rows = std::min(rows_left - gemm.row_count, kTileBlockSide);
    if (rows == 0) return {};
    return std::as_bytes(std::span(gemm.rows + gemm.row_count * gemm.row_stride, (rows - 1) * gemm.row_stride + depth));
  }

  /// Takes all the task's rows through these panels.
  void sweep(const Worker& worker, int64_t first_panel, int64_t end_panel, Bytes next_weights) const {
    const Task& task = worker.task;
    const int64_t first_column = panels_.first_column(first_panel);
    const int64_t columns = panels_.first_column(end_panel) - first_column;
    const int64_t output_column = task.group * (conv_.output_channels / conv_.groups) + first_column;
    const Destination sums = epilogue_.open(worker.arguments, worker.thread, {});
    const auto* const weights = reinterpret_cast<const float*>(weights_of(task.group, first_panel, end_panel).data());
    const int64_t calls = (task.end_box - task.first_box) * (end_panel - first_panel) *
                          ceil_div(rows_.rows_of(tasks_.box(task.first_box)), kTileBlockSide);
    const int64_t weight_share = round_up(ceil_div(std::ssize(next_weights), calls), kCacheLineBytes);

    Tiles tiles(*host_.tiles);
    TileGemm gemm{.row_stride = rows_.row_stride(),
                  .step_offsets = rows_.step_offsets(),
                  .step_depth = steps_.depth,
                  .sum_stride = sums.row_stride};
    for (int64_t index = task.first_box; index < task.end_box; ++index) {
      const PixelBox box = tasks_.box(index);
      const float* const first_row =
          rows_.first_row(worker.arguments, box, patch_of(worker, index)) + task.group * steps_.channels / 2;
      for (int64_t row = 0; row < rows_.rows_of(box); row = next_block(box, row)) {
        gemm.rows = first_row + row * gemm.row_stride;
        gemm.row_count = std::min(kTileBlockSide, rows_.rows_of(box) - row);
        Bytes next_rows = first_panel == task.first_panel ? rows_after(gemm, rows_.rows_of(box) - row) : Bytes();
        const size_t row_share = next_rows.size() / (end_panel - first_panel) + 1;
        for (int64_t panel = first_panel; panel < end_panel; ++panel) {
          gemm.panel = weights + panels_.offset(panel) - panels_.offset(first_panel);
          gemm.columns = gemm.panel_stride = panels_.width(panel);
          gemm.sums = sums.data + (panel - first_panel) * kTileBlockSide;
          gemm.fetch_ahead = next_rows.empty() ? take(next_weights, weight_share) : take(next_rows, row_share);
          tiles.multiply(gemm);
        }
        finish_block(worker, box, row, sums, output_column, columns);
      }
    }
  }

  /// No block starts with rows whose results are dropped.
  int64_t next_block(const PixelBox& box, int64_t row) const {
    row += kTileBlockSide;
    return row % rows_.pitch() < box.pixels ? row : round_up(row, rows_.pitch());
  }

  void finish_block(const Worker& worker, const PixelBox& box, int64_t first_row, const Destination& sums,
                    int64_t first_column, int64_t columns) const {
    const int64_t end_row = std::min(first_row + kTileBlockSide, rows_.rows_of(box));
    for (int64_t line = first_row / rows_.pitch(); line * rows_.pitch() < end_row; ++line) {
      const int64_t start = line * rows_.pitch();
      const int64_t begin = std::max(first_row, start);
      const int64_t output_line = (is_matmul_ ? 0 : box.plane * conv_.height().output) + box.first_line + line;
      const Corner corner{is_matmul_ ? box.plane : 0,
                          output_line * conv_.width().output + box.first_pixel + begin - start, first_column};
      epilogue_.close(worker.arguments, worker.thread, corner, sums.at(begin - first_row, 0),
                      {std::min(end_row, start + box.pixels) - begin, columns});
    }
  }

  const Host& host_;
  AmxConfig config_;
  bool is_matmul_;
  ConvGeometry conv_;
  TileSteps steps_;
  TileTasks tasks_;
  TileRows rows_;
  Panels panels_;
  WeightSource::Bound weights_;
  Region patches_;
  BoundEpilogue epilogue_;
  std::vector<int64_t> patched_;  // For each thread, the part of the rows whose patches it holds.
};

/// The problem with its weights as pairs, in a dense copy that has `channels` along its last axis.
Problem with_padded_weights(Problem problem, int64_t channels) {
  auto* const matmul = std::get_if<MatMulProblem>(&problem.form);
  View& w = matmul != nullptr ? matmul->w : std::get<ConvProblem>(problem.form).w;
  const BoundView given(w, {});
  Ints shape(given.shape.end() - (matmul != nullptr ? 2 : given.rank()), given.shape.end());
  const int64_t runs = checked_product({shape.begin(), shape.end() - 1});
  shape.back() = channels / 2;
  const Tensor padded = Tensor::empty(DType::kF32, shape);
  const auto* const from = static_cast<const std::uint16_t*>(problem.constants[w.input]->data()) + given.offset;
  const int64_t run_stride = matmul != nullptr ? given.stride_from_end(2) : given.size_from_end(1);
  auto* to = static_cast<std::uint16_t*>(padded.data());
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t k = 0; k < channels; ++k)
      *to++ = k < given.size_from_end(1) ? from[run * run_stride + k * given.stride_from_end(1)] : 0;
  }
  const Ints strides = dense_strides(shape);
  w.dtype = DType::kF32;
  w.shape.assign(shape.begin(), shape.end());
  w.strides.assign(strides.begin(), strides.end());
  w.offset = 0;
  problem.constants[w.input] = padded;
  return problem;
}

class AmxKernel final : public Kernel {
 public:
  AmxKernel(const Host& host, const Problem& problem, const TacticContext& context, AmxConfig config)
      : host_(host), problem_(problem), config_(config) {
    const ConvGeometry conv = geometry_as_conv(problem, context.typical);
    const int64_t channels = TileSteps::of(conv).channels;
    if (channels == conv.input_channels / conv.groups) paired_ = in_bf16_pairs(problem);
    const bool is_copy = !paired_;
    if (is_copy) paired_ = with_padded_weights(problem, channels);
    const auto [x, w, epilogue] = GemmOperands::of(*paired_);
    replaces_weights_ = !is_copy && is_only_use(w, x, epilogue);
    const auto groups = problem.as<ConvProblem>() != nullptr ? std::optional(conv.groups) : std::nullopt;
    weights_.emplace(host, *paired_, w, replaces_weights_, panel_packing(host, groups, kTileBlockSide),
                     is_copy ? nullptr : context.shared_weights);
    paired_->constants.clear();
  }

  bool reads_input(int input) const override {
    return !replaces_weights_ || input != GemmOperands::of(problem_).w.input;
  }

  std::function<void(void*)> unpacker(int /*input*/) const override {
    return replaces_weights_ ? weights_->unpacker() : nullptr;
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<AmxLaunch>(host_, problem_, bindings, *weights_, config_);
  }

 private:
  const Host& host_;
  const Problem& problem_;
  AmxConfig config_;
  std::optional<Problem> paired_;
  std::optional<WeightSource> weights_;
  bool replaces_weights_ = false;
};

class AmxTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "amx"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (!is_bf16_gemm(problem)) return {};
    if (host_.tiles == nullptr) return Proposal::decline("this process cannot use AMX");
    if (std::string obstacle = find_obstacle(problem); !obstacle.empty()) return Proposal::decline(std::move(obstacle));
    const ConvGeometry conv = geometry_as_conv(problem, context.typical);
    if (conv.output_pixels() == 0) return Proposal::decline("it has no rows at the sizes that it is tuned for");
    const TileSteps steps = TileSteps::of(conv);
    const int64_t level2_kib = host_.level2_bytes >> 10;
    const int64_t panel_kib = ceil_div(steps.count * steps.depth * kTileBlockSide * int64_t{sizeof(float)}, 1 << 10);
    const int64_t panels = std::clamp<int64_t>(level2_kib / 10 / panel_kib, 1, 4);
    // Weights arrive from L3 at 10 bytes a cycle, which takes 150 rows to hide. So long rows get more of L2.
    constexpr int64_t kLongPanelKib = 64;
    const int64_t row_kib = level2_kib * (panel_kib > kLongPanelKib ? 8 : 5) / 16;
    const double estimate_us = plan_tile_tasks(host_, conv, steps, row_kib << 10).cycles / kCyclesPerUs;
    return {{{AmxConfig{row_kib, panels}.to_text(), estimate_us},
             {AmxConfig{row_kib / 3, panels}.to_text(), 1.05 * estimate_us}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    if (host_.tiles == nullptr) fail(Code::kUnsupported, "this process cannot use AMX");
    if (!is_bf16_gemm(problem) || !find_obstacle(problem).empty())
      fail(Code::kUnsupported, "{} does not take this {}", name(), problem.kind());
    return std::make_unique<AmxKernel>(host_, problem, context, AmxConfig::parse(config));
  }

 private:
  static bool is_bf16_gemm(const Problem& problem) {
    if (problem.as<ConvProblem>() == nullptr && problem.as<MatMulProblem>() == nullptr) return false;
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    return x.dtype == DType::kBF16 && w.dtype == DType::kBF16;
  }

  /// Empty if there is none.
  static std::string find_obstacle(const Problem& problem) {
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    if (!is_fixed_constant(problem, w)) return "the weights are not constant";
    if (element_count(w.shape) == 0) return "the weights are empty";
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr) {
      if (WeightMatrices(BoundView(w, {}), std::nullopt).count() != 1) return "the weights differ within the batch";
      return x.strides.back() == 1 ? "" : "the activations are transposed";
    }
    if (conv->is_transposed) return "it is transposed";
    if (conv->window.rank() > ConvGeometry::kMostAxes) return "too many spatial axes";
    constexpr int64_t kFewestColumns = 4;
    if (conv->groups > 1 && w.shape.front().value() / conv->groups < kFewestColumns) return "its groups are too small";
    constexpr int64_t kWidestGap = 64;  // A patch holds the pixels between the taps too.
    for (const Ints* gaps : {&conv->window.strides, &conv->window.dilations})
      if (std::ranges::any_of(*gaps, [](int64_t gap) { return gap > kWidestGap; })) return "its taps are too far apart";
    return "";
  }
};

}  // namespace

std::unique_ptr<Tactic> make_amx_tactic(const Host& host) { return std::make_unique<AmxTactic>(host); }

}  // namespace temper::cpu
