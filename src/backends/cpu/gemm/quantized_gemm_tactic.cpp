// Matmuls with group-quantised weights. One copy of the weights serves three methods, of which the number of rows picks
// one when it is bound: a GEMV for each of a few rows; widening a panel at a time for the f32 GEMM; and, where it is
// allowed, integer products with activations that are rounded to bytes.
#include <algorithm>

#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/strips.h"
#include "backends/cpu/tactics.h"
#include "loop/quantized_matmul.h"

namespace temper::cpu {
namespace {

enum class QuantizedMethod : std::uint8_t { kGemv, kWidened, kBytes };

QuantizedMethod method_for(const QuantizedMatMulProblem& matmul, int64_t rows) {
  constexpr int64_t kMostGemvRows = 3;
  if (matmul.may_quantize_activations && !is_float(matmul.code_type) && matmul.group_size % ByteBlock::kSize == 0)
    return QuantizedMethod::kBytes;
  return rows <= kMostGemvRows ? QuantizedMethod::kGemv : QuantizedMethod::kWidened;
}

double quantized_cycles(const Host& host, const QuantizedMatMulProblem& matmul, int64_t rows) {
  const double weights = static_cast<double>(matmul.n) * static_cast<double>(matmul.k);
  const double passes = static_cast<double>(rows) / (method_for(matmul, rows) == QuantizedMethod::kBytes ? 3 : 1) + 1;
  return std::max(weights * passes / multiply_adds_per_cycle(host),
                  weights * bit_width(matmul.code_type) / 8 / kMemoryBytesPerCycle);
}

/// Cuts the result into blocks, which the threads take in turn.
class QuantizedLaunch : public HostLaunch {
 public:
  struct Setting {
    const Host& host;
    const Problem& problem;
    const StripWeights& weights;
    const Bindings& bindings;
  };

  std::span<const std::byte> packed_weights() const final { return weights_.code_bytes(); }

 protected:
  struct Block {
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_column = 0;
    int64_t columns = 0;
    Destination to;
    int thread = 0;
  };

  QuantizedLaunch(const Setting& setting, int64_t most_rows)
      : host_(setting.host),
        matmul_(*setting.problem.as<QuantizedMatMulProblem>()),
        weights_(setting.weights),
        kernels_(quantized_kernels(host_.instructions)),
        padded_k_(round_up(matmul_.k, matmul_.group_size)),
        panel_columns_(gemm_kernels(host_.instructions).panel_columns),
        rows_(Partition::at_most(matmul_.m.evaluate(setting.bindings), most_rows)),
        x_type_(setting.problem.inputs[matmul_.x].dtype),
        to_f32_(host_.instructions, x_type_, DType::kF32),
        panels_(cut_columns()),
        epilogue_(host_, setting.problem, setting.bindings, {rows_.largest(), panels_.largest() * panel_columns_},
                  workspace_) {}

  /// The row as f32, padded to whole groups: in place, or else in `spare`.
  const float* padded_row(const Arguments& arguments, int64_t row, float* spare) const {
    const char* from =
        static_cast<const char*>(arguments.inputs[matmul_.x]) + row * matmul_.k * dtype_size_bytes(x_type_);
    if (x_type_ == DType::kF32 && matmul_.k == padded_k_) return reinterpret_cast<const float*>(from);
    to_f32_(from, spare, matmul_.k);
    std::fill(spare + matmul_.k, spare + padded_k_, 0.0F);
    return spare;
  }

  /// A thread does neighbouring blocks, which have the same weights.
  template <class Multiply>
  void for_each_block(const Arguments& arguments, const Multiply& multiply) const {
    host_.pool.run(rows_.parts * panels_.parts, [&](int64_t task, int thread) {
      const int64_t row_part = task % rows_.parts;
      const int64_t column_part = task / rows_.parts;
      const Corner corner{0, rows_.begin(row_part), panels_.begin(column_part) * panel_columns_};
      const int64_t columns = std::min(panels_.end(column_part) * panel_columns_, matmul_.n) - corner.column;
      const Destination to = epilogue_.open(arguments, thread, corner);
      multiply(Block{corner.row, rows_.size(row_part), corner.column, columns, to, thread});
      epilogue_.close(arguments, thread, corner, to, {rows_.size(row_part), columns});
    });
  }

  const Host& host_;
  const QuantizedMatMulProblem& matmul_;
  const StripWeights& weights_;
  const QuantizedKernels& kernels_;
  int64_t padded_k_;
  int64_t panel_columns_;
  Partition rows_;

 private:
  /// A block's sums stay in L2.
  Partition cut_columns() const {
    constexpr int64_t kMostSums = 1 << 14;
    const int64_t panels = ceil_div(matmul_.n, panel_columns_);
    const Partition for_threads = split_into_tasks(host_, panels, quantized_cycles(host_, matmul_, rows_.largest()));
    const Partition for_cache =
        Partition::at_most(panels, kMostSums / panel_columns_ / std::max<int64_t>(rows_.largest(), 1));
    return {panels, std::max(for_threads.parts, for_cache.parts)};
  }

  DType x_type_;
  Converter to_f32_;
  Partition panels_;
  BoundEpilogue epilogue_;
};

class GemvLaunch final : public QuantizedLaunch {
 public:
  explicit GemvLaunch(const Setting& setting)
      : QuantizedLaunch(setting, 1), spare_(workspace_.add<float>(padded_k_, host_.threads())) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    for_each_block(arguments, [&](const Block& block) {
      const float* x = padded_row(arguments, block.first_row, spare_.in<float>(arguments.workspace, block.thread));
      kernels_.multiply_row(x, weights_.strips(block.first_column, block.columns), block.to);
    });
  }

 private:
  Region spare_;
};

class WidenedLaunch final : public QuantizedLaunch {
 public:
  explicit WidenedLaunch(const Setting& setting)
      : QuantizedLaunch(setting, kMostRows),
        x_(host_, activations(setting), FloatOperand::Need::kAdjacentLastAxis, workspace_),
        panel_(workspace_.add<float>(kDepth * panel_columns_, host_.threads())) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    const float* const x = x_.prepare(arguments);
    const PanelFunction multiply = gemm_kernels(host_.instructions).multiply;
    for_each_block(arguments, [&](const Block& block) {
      auto* const panel = panel_.in<float>(arguments.workspace, block.thread);
      for (int64_t k = 0; k < matmul_.k; k += kDepth) {
        const int64_t depth = std::min(kDepth, matmul_.k - k);
        const Destination to = k + depth == matmul_.k ? block.to : Destination{block.to.data, block.to.row_stride};
        for (int64_t column = 0; column < block.columns; column += panel_columns_) {
          const int64_t columns = std::min(panel_columns_, block.columns - column);
          kernels_.widen(weights_.strips(block.first_column + column, columns), k,
                         round_up(depth, WeightFormat::kGroupMultiple), panel);
          multiply({.rows = {block.rows, x + block.first_row * matmul_.k + k, matmul_.k},
                    .depth = depth,
                    .panel = panel,
                    .columns = columns,
                    .to = to.at(0, column),
                    .accumulates = k > 0});
        }
      }
    });
  }

 private:
  // Widening costs as much as three rows do. That many rows of that depth stay in L2.
  static constexpr int64_t kMostRows = 144;
  static constexpr int64_t kDepth = 384;

  BoundView activations(const Setting& setting) const {
    return {View{matmul_.x, setting.problem.inputs[matmul_.x].dtype, {matmul_.m, matmul_.k}, {matmul_.k, 1}},
            setting.bindings};
  }

  FloatOperand x_;
  Region panel_;
};

class ByteActivationLaunch final : public QuantizedLaunch {
 public:
  explicit ByteActivationLaunch(const Setting& setting)
      : QuantizedLaunch(setting, QuantizedKernels::kMostByteRows),
        row_blocks_(padded_k_ / ByteBlock::kSize),
        multiply_(has_int8_dot(host_.instructions) ? kernels_.multiply_bytes_by_dot : kernels_.multiply_bytes),
        spare_(workspace_.add<float>(padded_k_, host_.threads())),
        bytes_(workspace_.add<ByteBlock>(checked_mul(rows_.count, row_blocks_))) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    auto* const bytes = bytes_.in<ByteBlock>(arguments.workspace);
    host_.pool.run(rows_.parts, [&](int64_t part, int thread) {
      const int64_t first = rows_.begin(part);
      for (int64_t row = 0; row < rows_.size(part); ++row) {
        kernels_.quantize_row(padded_row(arguments, first + row, spare_.in<float>(arguments.workspace, thread)),
                              row_blocks_, matmul_.code_type, bytes + first * row_blocks_ + row, rows_.size(part));
      }
    });
    for_each_block(arguments, [&](const Block& block) {
      multiply_(bytes + block.first_row * row_blocks_, block.rows, weights_.strips(block.first_column, block.columns),
                block.to);
    });
  }

 private:
  int64_t row_blocks_;
  QuantizedKernels::ByteFunction multiply_;
  Region spare_;
  Region bytes_;
};

class QuantizedGemmKernel final : public Kernel {
 public:
  QuantizedGemmKernel(const Host& host, const Problem& problem, SharedWeights* shared)
      : host_(host), problem_(problem), weights_(host, problem, shared) {}

  bool reads_input(int input) const override { return !loop::only_holds_weights(problem_, input); }
  std::function<void(void*)> unpacker(int input) const override { return weights_.unpacker(input); }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const QuantizedMatMulProblem& matmul = *problem_.as<QuantizedMatMulProblem>();
    const QuantizedLaunch::Setting setting{host_, problem_, weights_, bindings};
    const QuantizedMethod method = method_for(matmul, matmul.m.evaluate(bindings));
    if (method == QuantizedMethod::kBytes) return std::make_unique<ByteActivationLaunch>(setting);
    if (method == QuantizedMethod::kGemv) return std::make_unique<GemvLaunch>(setting);
    return std::make_unique<WidenedLaunch>(setting);
  }

 private:
  const Host& host_;
  const Problem& problem_;
  StripWeights weights_;
};

class QuantizedGemmTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "quantized_gemm"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* matmul = problem.as<QuantizedMatMulProblem>();
    if (matmul == nullptr) return {};
    if (!loop::has_constant_weights(problem)) return Proposal::decline("the weights are not constant");
    const double cycles = quantized_cycles(host_, *matmul, matmul->m.evaluate(context.typical));
    return {{{"", cycles / kCyclesPerUs / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    if (propose(problem, context).candidates.empty()) fail(Code::kUnsupported, "{} is not for this step", name());
    return std::make_unique<QuantizedGemmKernel>(host_, problem, context.shared_weights);
  }
};

}  // namespace

std::unique_ptr<Tactic> make_quantized_gemm_tactic(const Host& host) {
  return std::make_unique<QuantizedGemmTactic>(host);
}

}  // namespace temper::cpu
