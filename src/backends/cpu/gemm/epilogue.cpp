#include "backends/cpu/gemm/epilogue.h"

namespace temper::cpu {

BoundEpilogue::BoundEpilogue(const Host& host, const Problem& problem, const Bindings& bindings, TileSize largest,
                             WorkspaceLayout& workspace, Rescaling::Sums sums) {
  using enum SimpleEpilogue::Activation;
  const Epilogue& epilogue = *problem.epilogue();
  if (!epilogue.simple || problem.outputs[0].dtype != DType::kF32) {
    prototype_.row_stride = largest.columns;
    sums_ = workspace.add<float>(checked_mul(largest.rows, largest.columns), host.threads());
    rescaling_ = Rescaling::find(host, problem, bindings, largest.columns, sums);
    if (rescaling_) return;
    if (sums == Rescaling::Sums::kAsFloats) to_integers_ = find_cast(host.instructions, DType::kF32, DType::kI32);
    program_ = TileProgram::compile(epilogue.program, bindings,
                                    epilogue_tiling(epilogue.program, bindings, largest.columns), host.instructions);
    program_scratch_ = workspace.add(program_->scratch_bytes(), host.threads());
    return;
  }
  simple_ = &*epilogue.simple;
  rows_ = epilogue.program.parallel[1].extent.evaluate(bindings);
  columns_ = epilogue.program.parallel[2].extent.evaluate(bindings);
  prototype_.row_stride = simple_->output_row_stride.evaluate(bindings);
  activation_ = find_activation(host.instructions, simple_->activation);
  prototype_.has_high = simple_->activation == kClamp;
  prototype_.has_low = prototype_.has_high || simple_->activation == kRelu;
  if (prototype_.has_high) {
    prototype_.low = static_cast<float>(simple_->clamp_low);
    prototype_.high = static_cast<float>(simple_->clamp_high);
  }
}

Destination BoundEpilogue::open(const Arguments& arguments, int thread, Corner corner, int64_t scratch_row,
                                int64_t row_step) const {
  Destination to = prototype_;
  if (!is_direct()) {
    to.data = sums_.in<float>(arguments.workspace, thread);
    to = to.at(scratch_row, 0);
    if (rescaling_)
      rescaling_->start_in(to, arguments,
                           {.batch = corner.batch, .first_row = corner.row, .first_column = corner.column});
    return to;
  }
  to.data = static_cast<float*>(arguments.outputs[0]);
  if (simple_->bias) to.bias = static_cast<const float*>(arguments.inputs[*simple_->bias]);
  if (simple_->residual) to.residual = static_cast<const float*>(arguments.inputs[*simple_->residual]);
  to.residual_stride = columns_;
  to = to.at(corner.batch * rows_ + corner.row, corner.column);
  to.row_stride *= row_step;
  to.residual_stride *= row_step;
  return to;
}

void BoundEpilogue::close(const Arguments& arguments, int thread, Corner corner, const Destination& sums, TileSize size,
                          int64_t row_step) const {
  const Slab values = Slab::of(sums.data, sums.row_stride);
  if (activation_ != nullptr) activation_({values, {values}, size.rows, size.columns});
  if (is_direct()) return;
  if (to_integers_ != nullptr) to_integers_({values, {values}, size.rows, size.columns});
  const int64_t adjacent_rows = row_step == 1 ? size.rows : 1;
  for (int64_t row = 0; row < size.rows; row += adjacent_rows) {
    const OutputBlock block{corner.batch,  corner.row + row * row_step,
                            adjacent_rows, corner.column,
                            size.columns,  {values.row<std::byte>(row), values.row_stride_bytes}};
    if (rescaling_) {
      rescaling_->run(block, arguments);
    } else {
      program_->run_as_epilogue(block, arguments, program_scratch_.in(arguments.workspace, thread));
    }
  }
}

}  // namespace temper::cpu
