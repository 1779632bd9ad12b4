#include "backends/cpu/gemm/rescaling.h"

#include "backends/cpu/simd/activations.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/cpu/loop/checks.h"

namespace temper::cpu {

MapFunction find_activation(InstructionSet set, SimpleEpilogue::Activation activation) {
  using enum SimpleEpilogue::Activation;
  if (activation == kGelu) return find_map(set, ScalarOp::kGelu, DType::kF32);
  if (activation == kGeluTanh) return find_map(set, ScalarOp::kGeluTanh, DType::kF32);
  if (activation == kSigmoid) return find_map(set, ScalarOp::kSigmoid, DType::kF32);
  return activation == kSilu ? activation_kernels(set).silu : nullptr;
}

/// Turns stages into passes.
class Rescaling::Binder {
 public:
  using Stage = loop::ScaledEpilogue::Stage;

  Binder(InstructionSet set, const Problem& problem, int64_t columns, int64_t most_block_columns)
      : set_(set), problem_(problem), columns_(columns), most_block_columns_(most_block_columns) {}

  /// Whether every pass so far can run.
  bool has_succeeded() const { return has_succeeded_; }

  static bool only_shifts_and_clamps(const Stage& stage) {
    return !stage.scale.input && stage.scale.constant == 1 && !stage.residual;
  }

  /// Null unless the stages are what a `Bf16Block` describes.
  Bf16Epilogue one_kernel_for(const std::vector<Stage>& stages) const {
    using enum SimpleEpilogue::Activation;
    const Stage& first = stages.front();
    const Stage& last = stages.back();
    const auto scales = [](const Stage& stage) { return stage.scale.input || stage.scale.constant != 1; };
    const bool has_plain_residual = !last.residual || (problem_.inputs[*last.residual].dtype == DType::kBF16 &&
                                                       last.residual_zero == 0 && last.residual_factor == 1);
    if (scales(first) || !has_plain_residual) return nullptr;
    const Bf16PairKernels& kernels = bf16_pair_kernels(set_);
    if (stages.size() == 1) return kernels.clamp;
    if (stages.size() > 2 || first.residual || clamps(first) || scales(last) || shifts(last) || clamps(last))
      return nullptr;
    if (first.activation == kSilu) return kernels.silu;
    if (first.activation == kGelu) return kernels.gelu;
    return first.activation == kGeluTanh ? kernels.gelu_tanh : nullptr;
  }

  RescaleFunction kernel_for(const Stage& stage, bool has_integers, DType output) {
    if (!has_integers && only_shifts_and_clamps(stage) && !shifts(stage) && !clamps(stage))
      return required(store_kernel(set_, output));
    const auto residual = stage.residual ? std::optional(problem_.inputs[*stage.residual].dtype) : std::nullopt;
    return required(rescale_kernel(set_, residual, output));
  }

  Pass bind(const Stage& stage, bool has_integers, DType output) {
    Pass pass{.kernel = kernel_for(stage, has_integers, output),
              .constants = {.has_integers = has_integers,
                            .residual_zero = stage.residual_zero,
                            .residual_factor = stage.residual_factor,
                            .low = stage.low,
                            .high = stage.high},
              .residual = stage.residual,
              .activation = find_activation(set_, stage.activation)};
    if (stage.residual) pass.residual_element_bytes = dtype_size_bytes(problem_.inputs[*stage.residual].dtype);
    pass.scale = bind(stage.scale);
    pass.shift = bind(stage.shift);
    return pass;
  }

 private:
  static bool shifts(const Stage& stage) {
    return stage.shift.input || stage.shift.constant != 0 || !std::signbit(stage.shift.constant);
  }
  static bool clamps(const Stage& stage) { return stage.low != Stage().low || stage.high != Stage().high; }

  RescaleFunction required(RescaleFunction kernel) {
    has_succeeded_ &= kernel != nullptr;
    return kernel;
  }

  ByColumn bind(const loop::ScaledEpilogue::ByColumn& operand) {
    if (!operand.input)
      return {.values = std::vector<float>(most_block_columns_, operand.constant), .is_uniform = true};
    const DType dtype = problem_.inputs[*operand.input].dtype;
    if (dtype == DType::kF32 && !operand.is_negated) return {operand.input};
    const std::optional<Tensor>& constant = problem_.constants[*operand.input];
    has_succeeded_ &= constant && constant->is_dense();
    if (!has_succeeded_) return {};
    std::vector<float> values(columns_);
    Converter(set_, dtype, DType::kF32)(constant->data(), values.data(), columns_);
    if (operand.is_negated) std::ranges::transform(values, values.begin(), std::negate());
    return {.values = std::move(values)};
  }

  InstructionSet set_;
  const Problem& problem_;
  int64_t columns_;
  int64_t most_block_columns_;
  bool has_succeeded_ = true;
};

std::optional<Rescaling> Rescaling::find(const Host& host, const Problem& problem, const Bindings& bindings,
                                         int64_t most_block_columns, Sums sums) {
  const loop::Program& program = problem.epilogue()->program;
  std::optional<loop::ScaledEpilogue> form = loop::recognise_scaled_epilogue(program);
  if (!form) return std::nullopt;
  const DType output = program.outputs[0].dtype;
  Rescaling made;
  made.rows_ = program.parallel[1].extent.evaluate(bindings);
  made.columns_ = program.parallel[2].extent.evaluate(bindings);
  made.output_row_stride_ = form->output_row_stride.evaluate(bindings);
  made.output_element_bytes_ = dtype_size_bytes(output);
  made.check_ = form->check;

  Binder binder(host.instructions, problem, made.columns_, most_block_columns);
  bool has_integers = form->has_integer_sums && sums != Sums::kAsFloats;
  // Where GEMMs of bf16 are fast, separate passes would take longer than they do.
  if (output == DType::kBF16 && !form->has_integer_sums && (host.tiles != nullptr || has_bf16_dot(host.instructions)))
    made.all_passes_ = binder.one_kernel_for(form->stages);
  const bool is_raw = sums == Sums::kRaw || made.all_passes_ != nullptr;
  Binder::Stage& first = form->stages.front();
  made.scales_in_registers_ = has_integers && sums == Sums::kScalable && !first.residual;
  if (made.scales_in_registers_ || (!is_raw && !has_integers && Binder::only_shifts_and_clamps(first))) {
    made.in_registers_ = binder.bind(first, std::exchange(has_integers, false), DType::kF32);
    first = {.activation = first.activation};
  }
  if (made.scales_in_registers_ && form->stages.size() == 1 && output == DType::kF32) form->stages.clear();
  for (const Binder::Stage& stage : form->stages) {
    const bool is_last = &stage == &form->stages.back();
    if (is_last) made.last_pass_in_f32_ = binder.kernel_for(stage, has_integers, DType::kF32);
    Pass& pass = made.passes_.emplace_back(
        binder.bind(stage, std::exchange(has_integers, false), is_last ? output : DType::kF32));
    if (!is_last && pass.kernel == store_kernel(host.instructions, DType::kF32)) pass.kernel = nullptr;
  }
  if (const auto& grid = form->grid) {
    // Dividing and rounding keep the order of numbers, so the stage's clamp and the grid's are one.
    ScaledBlock& last = made.passes_.back().constants;
    for (float* bound : {&last.low, &last.high})
      *bound = std::clamp(*bound / grid->divisor, grid->low - grid->zero, grid->high - grid->zero);
    last.divisor = grid->divisor;
    last.zero = static_cast<int32_t>(grid->zero);
  }
  return binder.has_succeeded() ? std::optional(std::move(made)) : std::nullopt;
}

const float* Rescaling::ByColumn::at(const Arguments& arguments, int64_t column) const {
  return (input ? static_cast<const float*>(arguments.inputs[*input]) : values.data()) + (is_uniform ? 0 : column);
}

void Rescaling::start_in(Destination& to, const Arguments& arguments, const OutputBlock& block) const {
  if (!in_registers_) return;
  if (passes_.empty())
    to = {within(arguments.outputs[0], block, output_row_stride_, output_element_bytes_).row<float>(0),
          output_row_stride_};
  if (scales_in_registers_) to.scale = in_registers_->scale.at(arguments, block.first_column);
  to.bias = in_registers_->shift.at(arguments, block.first_column);
  to.low = in_registers_->constants.low;
  to.high = in_registers_->constants.high;
  to.has_low = to.low != -INFINITY;
  to.has_high = to.high != INFINITY;
}

Slab Rescaling::within(const void* matrix, const OutputBlock& block, int64_t row_stride, int64_t element_bytes) const {
  const int64_t offset = (block.batch * rows_ + block.first_row) * row_stride + block.first_column;
  return Slab::of(static_cast<const std::byte*>(matrix) + offset * element_bytes, row_stride * element_bytes);
}

ScaledBlock Rescaling::operands_of(const Pass& pass, const OutputBlock& block, const Arguments& arguments) const {
  ScaledBlock operands = pass.constants;
  operands.rows = block.rows;
  operands.columns = block.columns;
  operands.values = operands.output = block.values;
  operands.scale = pass.scale.at(arguments, block.first_column);
  operands.shift = pass.shift.at(arguments, block.first_column);
  if (pass.residual)
    operands.residual = within(arguments.inputs[*pass.residual], block, columns_, pass.residual_element_bytes);
  return operands;
}

void Rescaling::run(const OutputBlock& block, const Arguments& arguments) const {
  if (passes_.empty()) return;
  if (all_passes_ != nullptr) {
    const Pass& last = passes_.back();
    return all_passes_(
        {block.rows, block.columns, block.values, passes_.front().shift.at(arguments, block.first_column),
         last.residual ? within(arguments.inputs[*last.residual], block, columns_, last.residual_element_bytes)
                       : Slab(),
         last.constants.low, last.constants.high,
         within(arguments.outputs[0], block, output_row_stride_, output_element_bytes_)});
  }
  const MapCall in_place{block.values, {block.values}, block.rows, block.columns};
  for (const Pass& pass : std::span(passes_).first(passes_.size() - 1)) {
    if (pass.kernel != nullptr) pass.kernel(operands_of(pass, block, arguments));
    if (pass.activation != nullptr) pass.activation(in_place);
  }
  ScaledBlock last = operands_of(passes_.back(), block, arguments);
  last.output = within(arguments.outputs[0], block, output_row_stride_, output_element_bytes_);
  if (!passes_.back().kernel(last) || !check_) return;
  last.output = block.values;
  last_pass_in_f32_(last);
  run_check(check_->op, check_->number, in_place, arguments.status);
}

}  // namespace temper::cpu
