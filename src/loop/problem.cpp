#include "loop/problem.h"

#include <algorithm>

#include "ir/checks.h"
#include "loop/axes.h"
#include "loop/domain.h"
#include "loop/lower.h"
#include "loop/paged_attention.h"
#include "loop/program_writer.h"
#include "loop/prologue.h"
#include "loop/quantized_matmul.h"
#include "loop/region.h"
#include "loop/simple_epilogue.h"
#include "loop/views.h"

namespace temper {
namespace {

constexpr std::size_t kLongestName = 48;

View operand_view(const Graph& body, const Node& anchor, int operand) {
  loop::InPlaceRead read = loop::read_in_place(body, anchor.inputs[operand], loop::operand_layout(anchor.op, operand));
  const auto port =
      std::find_if(body.inputs.begin(), body.inputs.end(), [&](const Port& input) { return input.value == read.base; });
  TEMPER_CHECK(port != body.inputs.end());
  read.view.input = static_cast<int>(port - body.inputs.begin());
  return std::move(read.view);
}

Epilogue describe_epilogue(const Step& step, const Node& gemm, int batch_axes) {
  loop::Program program = loop::lower_epilogue(step, batch_axes);
  auto simple = loop::recognise_simple_epilogue(program, step.body->type(gemm.outputs[0]).dtype);
  return {std::move(program), std::move(simple)};
}

MatMulProblem describe_matmul(const Step& step, const Node& node) {
  const Shape& result = step.body->type(node.outputs[0]).shape;
  const auto with_all_batch_axes = [&](const View& view) {
    Shape shape(result.begin(), result.end() - 2);
    shape.insert(shape.end(), view.shape.end() - 2, view.shape.end());
    return loop::broadcast_view(view, shape);
  };
  View x = with_all_batch_axes(operand_view(*step.body, node, 0));
  View w = with_all_batch_axes(operand_view(*step.body, node, 1));
  const int batch_axes = loop::fold_batch_axes(x, w);
  return {std::move(x), std::move(w), describe_epilogue(step, node, batch_axes)};
}

// Convolution kernels step past the last pixel and multiply without checking, which needs headroom against integer
// overflow. A loop computes only the positions that exist.
bool leaves_room(const Window& window) {
  constexpr int64_t kLongestStep = 1 << 20;
  const auto is_short = [](const Dim& step) {
    const int64_t value = step.constant().value_or(0);
    return value >= -kLongestStep && value <= kLongestStep;
  };
  return std::ranges::all_of(window.strides, is_short) && std::ranges::all_of(window.dilations, is_short) &&
         std::ranges::all_of(window.pads_before, is_short) && std::ranges::all_of(window.pads_after, is_short);
}

template <class AnyConv>
decltype(Problem::form) describe_conv(const Step& step, const Node& node, const AnyConv& conv) {
  if (!leaves_room(conv.window)) return LoopProblem{};
  return ConvProblem{.x = operand_view(*step.body, node, 0),
                     .w = operand_view(*step.body, node, 1),
                     .window = conv.window,
                     .groups = conv.groups,
                     .is_transposed = std::is_same_v<AnyConv, ConvTranspose>,
                     .output = step.body->type(node.outputs[0]).shape,
                     .epilogue = describe_epilogue(step, node, 0)};
}

AttentionProblem describe_attention(const Graph& body, const Node& node) {
  AttentionProblem problem{operand_view(body, node, 0), operand_view(body, node, 1), operand_view(body, node, 2),
                           std::nullopt, *node.op.as<Attention>()};
  const Shape& q = problem.q.shape;
  const Shape scores = {q[0], q[2], q[1], problem.k.shape[1]};
  if (node.inputs.size() > 3) problem.mask = loop::broadcast_view(operand_view(body, node, 3), scores);
  if (node.inputs.size() > 4) problem.keep = loop::broadcast_view(operand_view(body, node, 4), scores);
  return problem;
}

decltype(Problem::form) describe_form(const Step& step) {
  if (is_region(step)) return PrimitiveProblem{step};
  if (loop::gemm_after_prologue(*step.body) != nullptr) return PrimitiveProblem{MatMul{}};
  const Node* anchor = loop::find_anchor(*step.body);
  if (anchor == nullptr || anchor->op.is<Reduce>()) return LoopProblem{};
  if (anchor->op.is<MatMul>()) return describe_matmul(step, *anchor);
  if (anchor->op.is<QuantizedMatMul>())
    return loop::describe_quantized_matmul(step, *anchor, describe_epilogue(step, *anchor, 0));
  if (const auto* conv = anchor->op.as<Conv>()) return describe_conv(step, *anchor, *conv);
  if (const auto* conv = anchor->op.as<ConvTranspose>()) return describe_conv(step, *anchor, *conv);
  if (anchor->op.is<Attention>()) return describe_attention(*step.body, *anchor);
  return PrimitiveProblem{anchor->op};
}

/// All of an input, unless it is only sliced, as the buffer of a concatenation is.
Dim bytes_read_of(const Graph& body, ValueId input) {
  const Dim whole = size_bytes(body.type(input));
  const Node* reader = nullptr;
  for (const Node& node : body.nodes) {
    if (std::ranges::count(node.inputs, input) == 0) continue;
    if (reader != nullptr || !node.op.is<Slice>()) return whole;
    reader = &node;
  }
  return reader != nullptr ? size_bytes(body.type(reader->outputs[0])) : whole;
}

// The kind, then the runs of ASCII letters and digits in the layer's name.
std::string kernel_name(std::string_view kind, const std::vector<std::string>& layers) {
  std::string name(kind);
  bool is_after_gap = true;
  for (const char c : layers.empty() ? std::string_view() : std::string_view(layers.front())) {
    if (name.size() >= kLongestName) break;
    const bool is_plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (is_plain && is_after_gap) name += '_';
    if (is_plain) name += c;
    is_after_gap = !is_plain;
  }
  return name;
}

}  // namespace

bool View::is_dense() const {
  const Shape dense = dense_strides(shape);
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

loop::Program Epilogue::as_separate_pass(DType stored) const {
  Dim offset;
  Dim count = 1;
  for (const loop::Axis& axis : program.parallel) {
    offset = offset * axis.extent + axis.variable;
    count *= axis.extent;
  }
  loop::Program frame = loop::frame_of(program);
  frame.inputs.push_back({stored, count});
  const auto load_accumulator = [&](loop::ProgramWriter& writer,
                                    const loop::Instruction& instruction) -> std::optional<loop::Register> {
    if (instruction.kind != loop::Instruction::Kind::kAccumulator) return std::nullopt;
    return writer.cast(writer.load(count_of(program.inputs), offset, {}), instruction.dtype);
  };
  return loop::with_best_axes(
      loop::rewritten(program, std::move(frame), [](const Dim& dim) { return dim; }, load_accumulator));
}

const Epilogue* Problem::epilogue() const {
  if (const auto* matmul = as<MatMulProblem>()) return &matmul->epilogue;
  if (const auto* matmul = as<QuantizedMatMulProblem>()) return &matmul->epilogue;
  const auto* conv = as<ConvProblem>();
  return conv != nullptr ? &conv->epilogue : nullptr;
}

std::string_view Problem::kind() const {
  if (is_region(*this)) return "region";
  if (const auto* primitive = as<PrimitiveProblem>()) return primitive->op.name();
  if (as<MatMulProblem>() != nullptr || as<QuantizedMatMulProblem>() != nullptr) return "matmul";
  if (as<ConvProblem>() != nullptr) return "conv";
  return as<AttentionProblem>() != nullptr ? "attention" : "loop";
}

Dim Problem::flops() const {
  if (is_region(*this)) {
    Dim total;
    for (const RegionPart& part : parts_of(*this)) total += part.problem.flops();
    return total;
  }
  if (const std::optional<loop::PrologueAndGemm> halves = loop::split_prologue(*this)) return halves->gemm.flops();
  if (const auto* matmul = as<MatMulProblem>())
    return 2 * element_count(matmul->x.shape) * *(matmul->w.shape.end() - 2);
  if (const auto* matmul = as<QuantizedMatMulProblem>()) return 2 * matmul->m * matmul->n * matmul->k;
  if (const auto* conv = as<ConvProblem>()) {
    const Shape& image = conv->is_transposed ? conv->x.shape : conv->output;
    return 2 * element_count({image.begin(), image.end() - 1}) * element_count(conv->w.shape);
  }
  if (const auto* attention = as<AttentionProblem>()) {
    const Shape& q = attention->q.shape;
    return 2 * q[0] * q[1] * q[2] * attention->k.shape[1] * (q[3] + attention->v.shape[3]);
  }
  return 0;
}

Dim Problem::traffic_bytes() const {
  Dim total;
  for (const Port& input : body->inputs)
    total += as<MatMulProblem>() != nullptr ? size_bytes(body->type(input.value)) : bytes_read_of(*body, input.value);
  for (const TensorType& type : outputs) total += size_bytes(type);
  return total;
}

std::optional<PagedAttentionProblem> as_paged_attention(const Problem& problem) {
  const auto* primitive = problem.as<PrimitiveProblem>();
  if (primitive == nullptr || !primitive->op.is<PagedAttention>()) return std::nullopt;
  const Node& node = *loop::find_anchor(*problem.body);
  PagedAttentionProblem paged{*node.op.as<PagedAttention>()};
  for (int operand = 0; operand < count_of(node.inputs); ++operand)
    paged.operands.push_back(operand_view(*problem.body, node, operand));
  for (int at = 0; at < count_of(problem.body->nodes); ++at)
    if (is_check(problem.body->nodes[at].op)) paged.overflow_check = at;
  TEMPER_CHECK(std::ranges::equal(problem.body->outputs, node.outputs, {}, &Port::value));
  return paged;
}

Problem describe_step(const Graph& graph, const Node& node) {
  const auto* step = node.op.as<Step>();
  TEMPER_CHECK(step != nullptr && step->body != nullptr && !step->body->outputs.empty());
  Problem problem{step->body, step->body->input_types(), step->body->output_types(), describe_form(*step)};
  if (problem.as<AttentionProblem>() == nullptr && problem.as<PrimitiveProblem>() == nullptr) {
    problem.program = loop::lower_step(*step);
  }
  for (const ValueId input : node.inputs) {
    const Tensor* constant = graph.constant(input);
    problem.constants.push_back(constant != nullptr ? std::optional(*constant) : std::nullopt);
  }
  problem.name = kernel_name(problem.kind(), node.layers);
  return problem;
}

}  // namespace temper
