#include "backends/cpu/gemm/rescaling.h"

namespace temper::cpu {

Rescaling::Rescaling(const Host& host, const loop::Program& program, loop::ScaledEpilogue form,
                     const Bindings& bindings)
    : form_(std::move(form)),
      rows_(program.parallel[1].extent.evaluate(bindings)),
      columns_(program.parallel[2].extent.evaluate(bindings)),
      output_row_stride_(form_.output_row_stride.evaluate(bindings)),
      output_element_bytes_(dtype_size_bytes(program.outputs[0].dtype)),
      scales_(form_.scale.input ? 0 : columns_, form_.scale.constant),
      shifts_(form_.shift.input ? 0 : columns_, form_.shift.constant) {
  std::optional<DType> residual;
  if (form_.residual) {
    residual = program.inputs[*form_.residual].dtype;
    residual_element_bytes_ = dtype_size_bytes(*residual);
  }
  kernel_ = rescale_kernel(host.instructions, residual, program.outputs[0].dtype);
}

void Rescaling::run(const OutputBlock& block, const Arguments& arguments) const {
  const auto by_column = [&](const std::optional<int>& input, const std::vector<float>& constants) {
    return (input ? static_cast<const float*>(arguments.inputs[*input]) : constants.data()) + block.first_column;
  };
  const auto within = [&](const void* matrix, int64_t row_stride, int64_t element_bytes) {
    const int64_t offset = (block.batch * rows_ + block.first_row) * row_stride + block.first_column;
    return Slab::of(static_cast<const std::byte*>(matrix) + offset * element_bytes, row_stride * element_bytes);
  };
  kernel_({.rows = block.rows,
           .columns = block.columns,
           .sums = block.values,
           .has_integer_sums = form_.has_integer_sums,
           .scale = by_column(form_.scale.input, scales_),
           .shift = by_column(form_.shift.input, shifts_),
           .residual =
               form_.residual ? within(arguments.inputs[*form_.residual], columns_, residual_element_bytes_) : Slab{},
           .residual_zero = form_.residual_zero,
           .residual_factor = form_.residual_factor,
           .grid = form_.grid.value_or(loop::ScaledEpilogue::Grid{}),
           .output = within(arguments.outputs[0], output_row_stride_, output_element_bytes_)});
}

}  // namespace temper::cpu
