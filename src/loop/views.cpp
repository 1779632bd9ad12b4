#include "loop/views.h"

#include <algorithm>

#include "ir/dim_limits.h"
#include "ir/ops/paged_attention.h"
#include "loop/costs.h"
#include "loop/position.h"

namespace temper::loop {
namespace {

constexpr int kLongestChain = 12;
constexpr int64_t kAlignmentBytes = 16;

bool has_loop_variable(const Dim& dim) {
  bool found = false;
  dim.for_each_symbol([&](const Atom& symbol) { found |= symbol.extent.has_value(); });
  return found;
}

// An axis of size 1 gets the stride that it would have if it were dense over those after it.
void settle_unit_strides(View& view) {
  Dim next = 1;
  for (int axis = count_of(view.shape) - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) view.strides[axis] = next;
    next = view.strides[axis] * view.shape[axis];
  }
}

std::optional<View> affine_view(const TensorType& type, const std::vector<Dim>& variables, Dim offset) {
  View view{.dtype = type.dtype, .shape = type.shape, .strides = Shape(type.shape.size())};
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (variables[axis].is_constant()) continue;
    std::optional<Linear> linear = linear_in(offset, variables[axis]);
    if (!linear || has_loop_variable(linear->coefficient)) return std::nullopt;
    if (!provably(less_equal(0, linear->coefficient))) return std::nullopt;
    view.strides[axis] = std::move(linear->coefficient);
    offset = std::move(linear->rest);
  }
  view.offset = std::move(offset);
  settle_unit_strides(view);
  return view;
}

bool is_matrix(const View& view) {
  const int rank = count_of(view.shape);
  const auto has_lines_along = [&](int along, int across) {
    return view.strides[along] == 1 && provably(less_equal(view.shape[along], view.strides[across]));
  };
  return has_lines_along(rank - 1, rank - 2) || has_lines_along(rank - 2, rank - 1);
}

bool is_channel_slice(View view) {
  constexpr int64_t kLongestStride = 1 << 20;
  const auto is_aligned = [&](const Dim& count) {
    return count.is_constant() && count.value() * dtype_size_bytes(view.dtype) % kAlignmentBytes == 0;
  };
  const Dim stride = *(view.strides.end() - 2);
  if (!is_aligned(stride) || !is_aligned(view.offset) || !is_aligned(view.shape.back()) ||
      stride.value() <= view.shape.back().value() || stride.value() > kLongestStride)
    return false;
  view.shape.back() = stride;
  return view.is_dense();
}

bool fits(const View& view, Layout layout) {
  switch (layout) {
    case Layout::kChannelSlice:
      return is_channel_slice(view);
    case Layout::kDense:
      return view.is_dense() && view.offset == 0;
    case Layout::kMatrix:
      return is_matrix(view);
    case Layout::kRows:
      return view.strides.back() == 1;
    case Layout::kMask:
      return view.strides.empty() || view.strides.back() == 1 || view.strides.back() == 0;
  }
  return false;
}

void erase_axis(View& view, int axis) {
  view.shape.erase(view.shape.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
}

bool continues(const View& view, int axis) {
  return view.shape[axis + 1] == 1 || view.strides[axis] == view.strides[axis + 1] * view.shape[axis + 1];
}

void merge_with_next(View& view, int axis) {
  if (view.shape[axis + 1] == 1) view.strides[axis + 1] = view.strides[axis];
  view.shape[axis + 1] *= view.shape[axis];
  erase_axis(view, axis);
}

bool try_fold_into_rows(View& x, View& w, int axis) {
  View folded = x;
  if (x.shape[axis] == 1) {
    erase_axis(folded, axis);
  } else {
    if (w.strides[axis] != 0 || !continues(x, axis)) return false;
    merge_with_next(folded, axis);
    if (!is_matrix(folded)) return false;
  }
  x = std::move(folded);
  erase_axis(w, axis);
  return true;
}

}  // namespace

Layout operand_layout(const Op& op, int operand) {
  if (op.is<MatMul>()) return Layout::kMatrix;
  if (op.is<Attention>()) return operand < 3 ? Layout::kRows : Layout::kMask;
  if (op.is<PagedAttention>())
    return operand >= PagedAttention::kKeyPool && operand <= PagedAttention::kTable ? Layout::kDense : Layout::kRows;
  return operand == 0 && (op.is<Conv>() || op.is<ConvTranspose>()) ? Layout::kChannelSlice : Layout::kDense;
}

bool suits_channel_slice(const Graph& graph, const Node& conv) {
  constexpr int64_t kFewestSummed = 16;
  const Tensor* weights = graph.constant(conv.inputs[1]);
  const Window& window = conv.op.is<Conv>() ? conv.op.as<Conv>()->window : conv.op.as<ConvTranspose>()->window;
  if (weights == nullptr || weights->element_count() == 0 || weights->dtype() == DType::kF64 ||
      !static_sizes(window.pads_before))
    return false;
  const bool is_depthwise =
      weights->shape().back() == 1 && graph.type(conv.inputs[0]).shape.back() == weights->shape().front();
  return is_depthwise || weights->element_count() / weights->shape().front() >= kFewestSummed;
}

bool gains_from_aligned_copy(const Graph& graph, const Node& matmul, int operand) {
  // Then the copy, a launch of 2 us and two passes over memory, costs less than the slower loads do.
  constexpr double kFewestMultiplyAdds = 1 << 29;
  constexpr double kFewestUses = 512;
  const TensorType& type = graph.type(matmul.inputs[operand]);
  const Dim& depth = type.shape.back();
  const double multiply_adds = typical_count(graph.type(matmul.outputs[0]).shape) * typical_count({depth});
  const int64_t element_bytes = dtype_size_bytes(type.dtype);
  if (multiply_adds < std::max(kFewestMultiplyAdds, kFewestUses * typical_count(type.shape)) ||
      !provably(divisible(depth * element_bytes, kAlignmentBytes)))
    return false;
  const View view = read_in_place(graph, matmul.inputs[operand], Layout::kMatrix).view;
  const auto is_misaligned = [&](const Dim& count) {
    return count.is_constant() && count.value() * element_bytes % kAlignmentBytes != 0;
  };
  return is_misaligned(view.offset) || is_misaligned(view.strides[type.rank() - (view.strides.back() == 1 ? 2 : 1)]);
}

bool is_movement(const Node& node) {
  const Op& op = node.op;
  return op.is<Reshape>() || op.is<Transpose>() || op.is<Slice>() || op.is<Broadcast>() ||
         (op.is<Reindex>() && node.inputs.size() == 1);
}

InPlaceRead read_in_place(const Graph& graph, ValueId operand, Layout layout) {
  const TensorType& type = graph.type(operand);
  InPlaceRead best{operand, {}, {.dtype = type.dtype, .shape = type.shape, .strides = dense_strides(type.shape)}};
  if (layout == Layout::kDense || is_known_empty(type.shape)) return best;

  const std::vector<Dim> variables = variables_over(type.shape, "v");
  Position position = position_in(type.shape, variables);
  std::vector<NodeId> nodes;
  for (ValueId value = operand; count_of(nodes) < kLongestChain && !is_intricate(position);) {
    const Node* node = graph.producer(value);
    if (node == nullptr || !is_movement(*node)) break;
    nodes.push_back(graph.values[value].producer);
    const Shape& from = graph.type(node->inputs[0]).shape;
    std::optional<Position> source = unless_too_large([&] {
      return std::optional(node->op.is<Reshape>()
                               ? reshaped(position, graph.type(value).shape, from)
                               : position_in(from, as_reindex(node->op, from).value().index_at(position.coordinates)));
    });
    if (!source) break;
    position = std::move(*source);
    value = node->inputs[0];
    std::optional<View> view = affine_view(type, variables, position.offset);
    if (view && fits(*view, layout)) best = {value, nodes, std::move(*view)};
  }
  return best;
}

View broadcast_view(View view, const Shape& shape) {
  const int missing = count_of(shape) - count_of(view.shape);
  view.shape.insert(view.shape.begin(), missing, 1);
  view.strides.insert(view.strides.begin(), missing, 0);
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (view.shape[axis] == 1 && shape[axis] != 1) view.strides[axis] = 0;
  }
  view.shape = shape;
  return view;
}

int fold_batch_axes(View& x, View& w) {
  int batch_axes = count_of(x.shape) - 2;
  while (batch_axes > 0 && try_fold_into_rows(x, w, batch_axes - 1)) --batch_axes;
  for (int axis = batch_axes - 2; axis >= 0; --axis) {
    if (x.shape[axis] == 1) {
      erase_axis(x, axis);
      erase_axis(w, axis);
    } else if (continues(x, axis) && continues(w, axis)) {
      merge_with_next(x, axis);
      merge_with_next(w, axis);
    }
  }
  return batch_axes;
}

}  // namespace temper::loop
