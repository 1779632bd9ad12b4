#include "backends/cpu/onednn/descriptions.h"

#include <algorithm>

#include "backends/cpu/gemm/gemm_kernel.h"
#include "support/tensors.h"

namespace temper::cpu::onednn {
namespace {

using Desc = dnnl::memory::desc;

struct Layout {
  DType dtype;
  Ints shape;
  Ints strides = dense_strides(shape);

  Desc desc() const { return {shape, *data_type_of(dtype), strides}; }
  Desc in_any_format() const { return {shape, *data_type_of(dtype), dnnl::memory::format_tag::any}; }

  /// The same memory, with the last axis named in that place instead.
  Layout with_last_axis_at(int place) const {
    Layout moved = *this;
    for (Ints* list : {&moved.shape, &moved.strides}) std::rotate(list->begin() + place, list->end() - 1, list->end());
    return moved;
  }
};

/// oneDNN writes a broadcast batch axis as one of size 1, and tells a layout by its strides even along such axes.
Layout layout_of_matrices(const View& view) {
  const BoundView bound(view, {});
  Layout layout{bound.dtype, bound.shape, bound.strides};
  int64_t span = 1;
  for (int axis = bound.rank() - 1; axis >= 0; --axis) {
    if (bound.strides[axis] == 0 && axis < bound.rank() - 2) layout.shape[axis] = 1;
    if (layout.shape[axis] == 1) layout.strides[axis] = span;
    span = std::max(span, layout.shape[axis] * layout.strides[axis]);
  }
  return layout;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  return attributes;
}

Ints with_items(Shape shape, int64_t items) {
  shape.front() = items;
  return evaluate(shape, {});
}

Description describe_matmul(const Problem& problem, const MatMulProblem& matmul, const Request& request) {
  const DType result = request.result;
  View x = matmul.x;
  x.shape.front() = request.items;
  x.offset = 0;
  const int rank = count_of(matmul.x.shape);
  const Layout w = layout_of_matrices(matmul.w).with_last_axis_at(rank - 2);
  Ints result_shape = evaluate(x.shape, {});
  Ints bias_shape(rank, 1);
  result_shape.back() = bias_shape.back() = w.shape.back();
  return {dnnl::matmul::primitive_desc(
              engine(), layout_of_matrices(x).desc(),
              is_fixed_constant(problem, matmul.w) ? request.packed_weights.value_or(w.in_any_format()) : w.desc(),
              request.has_bias ? Layout{result, bias_shape}.desc() : Desc(), Layout{result, result_shape}.desc(),
              attributes()),
          w.desc()};
}

Description describe_conv(const ConvProblem& conv, const Request& request) {
  const DType result = request.result;
  Ints weight_shape = evaluate(conv.w.shape, {});
  const Desc bias = request.has_bias ? Layout{result, {weight_shape[0]}}.desc() : Desc();
  if (conv.groups > 1) {
    weight_shape[0] /= conv.groups;
    weight_shape.insert(weight_shape.begin(), conv.groups);
  }
  const Layout w = Layout{conv.w.dtype, weight_shape}.with_last_axis_at(conv.groups > 1 ? 2 : 1);
  const Desc x = Layout{conv.x.dtype, with_items(conv.x.shape, request.items)}.with_last_axis_at(1).desc();
  const Desc out = Layout{result, with_items(conv.output, request.items)}.with_last_axis_at(1).desc();
  Ints gaps = conv.window.dilations;
  for (int64_t& gap : gaps) --gap;
  const auto make = [&]<class Primitive>(dnnl::algorithm algorithm) {
    return Description{typename Primitive::primitive_desc(
                           engine(), dnnl::prop_kind::forward_inference, algorithm, x,
                           request.packed_weights.value_or(w.in_any_format()), bias, out, conv.window.strides, gaps,
                           evaluate(conv.window.pads_before, {}), evaluate(conv.window.pads_after, {}), attributes()),
                       w.desc()};
  };
  return conv.is_transposed ? make.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
                            : make.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
}

}  // namespace

std::optional<dnnl::memory::data_type> data_type_of(DType dtype) {
  using Type = dnnl::memory::data_type;
  switch (dtype) {
    case DType::kF32:
      return Type::f32;
    case DType::kF16:
      return Type::f16;
    case DType::kBF16:
      return Type::bf16;
    case DType::kI8:
      return Type::s8;
    case DType::kU8:
      return Type::u8;
    case DType::kI32:
      return Type::s32;
    default:
      return std::nullopt;
  }
}

Description describe(const Problem& problem, const Request& request) {
  if (const auto* conv = problem.as<ConvProblem>()) return describe_conv(*conv, request);
  return describe_matmul(problem, *problem.as<MatMulProblem>(), request);
}

}  // namespace temper::cpu::onednn
