#include "backends/cpu/gemm/epilogue.h"

#include <algorithm>

#include "backends/cpu/loop/splitting.h"

namespace temper::cpu {
namespace {

/// An epilogue that divides its rows into images, as one with a planar output does, gets the images as its batch. That
/// makes its addresses linear.
loop::Program with_images_as_batch(const loop::Program& epilogue, const Bindings& bindings) {
  constexpr int64_t kFewestPixels = 32;
  loop::Program whole = loop::specialise(epilogue, bindings);
  loop::Program split = split_divided_axes(whole);
  const std::vector<loop::Axis>& axes = split.parallel;
  if (axes.size() != 4 || whole.parallel[0].extent != 1 || axes[3].extent != whole.parallel[2].extent ||
      axes[2].extent.value() < kFewestPixels)
    return whole;
  split.parallel.erase(split.parallel.begin());
  return split;
}

void run_by_images(const TileProgram& program, OutputBlock rest, const Arguments& arguments, std::byte* scratch) {
  const int64_t pixels = program.tiling.extents[1];
  while (rest.rows > 0) {
    OutputBlock block = rest;
    block.batch += rest.first_row / pixels;
    block.first_row %= pixels;
    block.rows = std::min(rest.rows, pixels - block.first_row);
    program.run_as_epilogue(block, arguments, scratch);
    rest.first_row += block.rows;
    rest.rows -= block.rows;
    rest.values.data = rest.values.row<std::byte>(block.rows);
  }
}

}  // namespace

BoundEpilogue::BoundEpilogue(const Host& host, const Problem& problem, const Bindings& bindings, TileSize largest,
                             WorkspaceLayout& workspace, Rescaling::Sums sums) {
  using enum SimpleEpilogue::Activation;
  const Epilogue& epilogue = *problem.epilogue();
  if (!epilogue.simple || problem.outputs[0].dtype != DType::kF32 || sums == Rescaling::Sums::kRaw) {
    prototype_.row_stride = largest.columns;
    sums_ = workspace.add<float>(checked_mul(largest.rows, largest.columns), host.threads());
    rescaling_ = Rescaling::find(host, problem, bindings, largest.columns, sums);
    if (rescaling_) return;
    if (sums == Rescaling::Sums::kAsFloats) to_integers_ = find_cast(host.instructions, DType::kF32, DType::kI32);
    const loop::Program fixed = with_images_as_batch(epilogue.program, bindings);
    program_ = TileProgram::compile(fixed, {}, epilogue_tiling(fixed, {}, largest.columns), host.instructions);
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
      run_by_images(*program_, block, arguments, program_scratch_.in(arguments.workspace, thread));
    }
  }
}

}  // namespace temper::cpu
