#include "loop/lower.h"

#include <algorithm>
#include <map>

#include "ir/ops/choose_tokens.h"
#include "ir/ops/dft.h"
#include "ir/ops/paged_attention.h"
#include "ir/ops/recurrence.h"
#include "loop/axes.h"
#include "loop/domain.h"
#include "loop/elements.h"
#include "loop/quantized_matmul.h"

namespace temper::loop {
namespace {

std::vector<Axis> axes_over(const Shape& shape, std::string_view stem) {
  std::vector<Axis> axes;
  axes.reserve(shape.size());
  for (const Dim& size : shape) axes.push_back({Dim::index(text("@{}{}", stem, axes.size()), size), size});
  return axes;
}

Dim span_of(const Shape& shape, const Shape& strides) {
  if (strides.empty() || is_known_empty(shape)) return element_count(shape);
  Dim span = 1;
  for (int axis = 0; axis < count_of(shape); ++axis) span += (shape[axis] - 1) * strides[axis];
  return max(span, 0);
}

Program frame_for(const Step& step, const Domain& domain) {
  Program frame;
  for (const TensorType& type : step.body->input_types())
    frame.inputs.push_back({type.dtype, element_count(type.shape)});
  for (const TensorType& type : step.body->output_types()) {
    frame.outputs.push_back({type.dtype, span_of(type.shape, step.output_strides)});
  }
  const Axes& reduced = domain.reduced_axes();
  int number = 0;
  for (Axis& axis : axes_over(domain.shape(), Domain::kVariableStem)) {
    const bool is_reduced = std::binary_search(reduced.begin(), reduced.end(), number++);
    (is_reduced ? frame.reduced : frame.parallel).push_back(std::move(axis));
  }
  return frame;
}

// Writes the code that follows from a step's anchor, and its stores.
class StepLowering {
 public:
  StepLowering(const Step& step, Domain domain, Program frame)
      : step_(step),
        body_(*step.body),
        domain_(std::move(domain)),
        writer_(std::move(frame)),
        elements_(body_, writer_) {
    for (const Axis& axis : writer_.program().reduced) {
      if (!provably(less(0, axis.extent))) inner_guards_.push_back(axis.extent - 1);
    }
  }

  ProgramWriter& writer() { return writer_; }
  Elements& elements() { return elements_; }
  const Position& point() const { return domain_.point(); }
  /// Code that does not depend on the reduced axes runs even if they are empty, so its loads need these.
  const Guards& inner_guards() const { return inner_guards_; }

  void define(ValueId value, Register result) { placed_.emplace(value, result); }

  Program finish() {
    for (const Node& node : body_.nodes) {
      const bool follows =
          std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId v) { return placed_.contains(v); });
      if (follows || node.op.is<Reduce>()) define(node.outputs[0], compute(node));
    }
    for (int output = 0; output < count_of(body_.outputs); ++output) store(output);
    return writer_.finish();
  }

 private:
  Register value_at(ValueId value, const Placement& placement) {
    if (const auto found = placed_.find(value); found != placed_.end()) return found->second;
    return elements_.at(value, placement.position, placement.is_inner ? inner_guards_ : Guards());
  }

  Register compute(const Node& node) {
    TEMPER_CHECK(domain_.find(node.outputs[0]) != nullptr || domain_.try_place(body_, node));
    const TensorType& type = body_.type(node.outputs[0]);
    if (const auto* reduce = node.op.as<Reduce>()) {
      return elements_.wrapped(writer_.reduce(reduce->combine, value_at(node.inputs[0], {point(), true})), type.dtype);
    }
    if (!node.op.is<Map>()) return placed_.at(node.inputs[0]);

    const Placement& placement = *domain_.find(node.outputs[0]);
    std::vector<Register> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) {
      operands.push_back(
          value_at(input, {unbroadcast(placement.position, type.shape, body_.type(input).shape), placement.is_inner}));
    }
    return elements_.apply(node, std::move(operands), placement.is_inner ? inner_guards_ : Guards());
  }

  // An output that does not follow from the anchor has one element for each point of all the loops.
  void store(int output) {
    const ValueId value = body_.outputs[output].value;
    const Placement* found = domain_.find(value);
    const Placement placement =
        found != nullptr ? *found : Placement{reshaped(point(), domain_.shape(), body_.type(value).shape), true};
    const Position& position = placement.position;
    const Dim index = step_.output_strides.empty() ? position.offset : dot(position.coordinates, step_.output_strides);
    writer_.store(output, index, value_at(value, placement), placement.is_inner);
  }

  const Step& step_;
  const Graph& body_;
  Domain domain_;
  ProgramWriter writer_;
  Elements elements_;
  Guards inner_guards_;
  std::map<ValueId, Register> placed_;
};

// The two elements that a GEMM multiplies at one point of its loops.
struct Factors {
  std::vector<Dim> x;
  std::vector<Dim> w;
  Guards x_is_inside;
};

Factors matmul_factors(const std::vector<Dim>& at, const Dim& depth, const Shape& x, const Shape& w) {
  const int rank = count_of(at);
  const auto operand = [&](const Shape& shape, const Dim& line) {
    std::vector<Dim> coordinates;
    for (int axis = 0; axis + 2 < count_of(shape); ++axis) coordinates.push_back(shape[axis] == 1 ? Dim(0) : at[axis]);
    coordinates.insert(coordinates.end(), {line, depth});
    return coordinates;
  };
  return {operand(x, at[rank - 2]), operand(w, at[rank - 1])};
}

// `inside` is the tap along each spatial axis, and then the channel within the group.
Factors conv_factors(const Op& op, const std::vector<Dim>& at, const std::vector<Dim>& inside, const Shape& x,
                     const Shape& w) {
  const auto* transposed = op.as<ConvTranspose>();
  const Window& window = transposed != nullptr ? transposed->window : op.as<Conv>()->window;
  const int64_t groups = transposed != nullptr ? transposed->groups : op.as<Conv>()->groups;

  Factors factors{{at.front()}, {at.back()}};
  factors.w.insert(factors.w.end(), inside.begin(), inside.end());
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim shift = inside[axis] * window.dilations[axis] - window.pads_before[axis];
    const Dim stride = window.strides[axis];
    if (transposed != nullptr) {
      factors.x.push_back(floor_div(at[axis + 1] - shift, stride));
      factors.x_is_inside.push_back(-floor_mod(at[axis + 1] - shift, stride));
    } else {
      factors.x.push_back(at[axis + 1] * stride + shift);
    }
    add_range_guards({factors.x.back()}, {x[axis + 1]}, factors.x_is_inside);
  }
  const Dim group = groups == 1 ? Dim(0) : floor_div(at.back(), floor_div(w.front(), Dim(groups)));
  factors.x.push_back(group * w.back() + inside.back());
  return factors;
}

Program lower_gemm(const Step& step, const Node& gemm) {
  const Graph& body = *step.body;
  const Shape& x = body.type(gemm.inputs[0]).shape;
  const Shape& w = body.type(gemm.inputs[1]).shape;
  const auto* quantized = gemm.op.as<QuantizedMatMul>();
  const bool is_matmul = gemm.op.is<MatMul>() || quantized != nullptr;
  const Shape summed =
      quantized != nullptr ? Shape{quantized->format.k} : Shape(is_matmul ? w.end() - 1 : w.begin() + 1, w.end());

  Domain domain = Domain::of_anchor(body, gemm);
  Program frame = frame_for(step, domain);
  frame.reduced = axes_over(summed, "k");
  StepLowering lowering(step, std::move(domain), std::move(frame));

  const std::vector<Dim> inside = variables_over(summed, "k");
  const std::vector<Dim>& at = lowering.point().coordinates;
  const Factors factors = is_matmul ? matmul_factors(at, inside[0], x, w) : conv_factors(gemm.op, at, inside, x, w);
  ProgramWriter& writer = lowering.writer();
  const Register zero = writer.zero(body.type(gemm.inputs[0]).dtype);
  const Register left = lowering.elements().padded(gemm.inputs[0], position_in(x, factors.x), factors.x_is_inside, zero,
                                                   lowering.inner_guards());
  const Register right =
      quantized != nullptr ? quantized_weight(body, gemm, at.back(), inside[0], lowering.elements(), writer)
                           : lowering.elements().at(gemm.inputs[1], position_in(w, factors.w), lowering.inner_guards());

  const DType dtype = body.type(gemm.outputs[0]).dtype;
  const DType wide = register_type(dtype);
  const Register term = writer.map(ScalarOp::kMul, {writer.cast(left, wide), writer.cast(right, wide)});
  lowering.define(gemm.outputs[0], lowering.elements().wrapped(writer.reduce(Combine::kSum, term), dtype));
  return lowering.finish();
}

Program lower_bitcast_in_memory(const Step& step) {
  const TensorType& type = step.body->type(step.body->outputs[0].value);
  const Domain domain(type.shape);
  Program frame = frame_for(step, domain);
  frame.inputs[0].dtype = frame.outputs[0].dtype = dtype_size_bytes(type.dtype) == 1 ? DType::kU8 : DType::kU16;
  ProgramWriter writer(std::move(frame));
  writer.store(0, domain.point().offset, writer.load(0, domain.point().offset, {}), false);
  return writer.finish();
}

Program lower_with_plain_axes(const Step& step) {
  const Graph& body = *step.body;
  const Node* anchor = find_anchor(body);
  if (anchor != nullptr && is_gemm(anchor->op)) return lower_gemm(step, *anchor);
  if (!body.nodes.empty() && is_bitcast_in_memory(body, body.nodes.back())) return lower_bitcast_in_memory(step);

  Domain domain =
      anchor != nullptr ? Domain::of_anchor(body, *anchor) : Domain(body.type(body.outputs.back().value).shape);
  Program frame = frame_for(step, domain);
  return StepLowering(step, std::move(domain), std::move(frame)).finish();
}

}  // namespace

const Node* find_anchor(const Graph& body) {
  for (const Node& node : body.nodes) {
    if (is_gemm(node.op) || node.op.is<Reduce>() || node.op.is<Attention>() || is_lone_primitive(node.op)) return &node;
  }
  return nullptr;
}

bool is_lone_primitive(const Op& op) {
  return op.is<Scatter>() || op.is<Scan>() || op.is<Sort>() || op.is<Suppress>() || op.is<Recurrence>() ||
         op.is<PagedAttention>() || op.is<Dft>() || op.is<ChooseTokens>();
}

bool is_bitcast_in_memory(const Graph& graph, const Node& node) {
  const auto* map = node.op.as<Map>();
  if (map == nullptr || map->op != ScalarOp::kBitcast) return false;
  const DType from = graph.type(node.inputs[0]).dtype;
  return register_type(from) != from || register_type(map->to) != map->to;
}

Program lower_step(const Step& step) { return with_best_axes(lower_with_plain_axes(step)); }

Program lower_epilogue(const Step& step, int batch_axes) {
  const Graph& body = *step.body;
  const Node& gemm = *find_anchor(body);
  Domain domain = Domain::of_anchor(body, gemm);
  Program frame = frame_for(step, domain);
  StepLowering lowering(step, std::move(domain), std::move(frame));
  const DType dtype = body.type(gemm.outputs[0]).dtype;
  const Register sum = lowering.writer().accumulator(register_type(dtype));
  lowering.define(gemm.outputs[0], lowering.elements().wrapped(sum, dtype));
  return with_matrix_axes(lowering.finish(), batch_axes);
}

}  // namespace temper::loop
