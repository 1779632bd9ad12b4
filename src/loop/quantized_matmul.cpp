#include "loop/quantized_matmul.h"

#include <algorithm>

#include "loop/step_body.h"
#include "support/tensors.h"

namespace temper::loop {
namespace {

/// The `DequantizeWeights` that gives a matrix, perhaps through the cast of a build in 16 bits.
Value dequantized_matrix(Value value) {
  const auto* map = value.produced_by<Map>();
  const bool narrows = map != nullptr && map->op == ScalarOp::kCast && is_narrow_float(map->to);
  const Value source = narrows ? value.operand(0) : value;
  const bool fits = source.produced_by<DequantizeWeights>() != nullptr && source.rank() == 2;
  return fits && is_weight_float(value.dtype()) ? source : Value();
}

Values stored_operands(Value weights) {
  Values operands;
  for (int i = 0; i < count_of(weights.producer()->inputs); ++i) operands.push_back(weights.operand(i));
  return operands;
}

std::optional<Values> multiply_quantized(Builder& b, Value x, Value weights) {
  Values operands = stored_operands(weights);
  operands.insert(operands.begin(), x);
  return Values{b.add(QuantizedMatMul{weights.produced_by<DequantizeWeights>()->format}, operands)};
}

std::optional<Values> gather_quantized(Builder& b, const Gather& gather, Value weights, Value indices, DType dtype) {
  const int last = count_of(gather.shape) - 1;
  if (gather.from != Axes{kIndexed, last} || gather.shape[last] != weights.dim(1) ||
      (indices.rank() > 0 && indices.dim(last) != 1))
    return std::nullopt;
  Values operands = stored_operands(weights);
  for (Value& operand : operands) {
    Gather rows = gather;
    rows.shape[last] = operand.dim(1);
    operand = b.add(rows, {operand, indices});
  }
  return Values{b.cast(b.add(weights.producer()->op, operands), dtype)};
}

int input_number(const Graph& body, ValueId value) {
  const auto port = std::ranges::find(body.inputs, value, &Port::value);
  TEMPER_CHECK(port != body.inputs.end());
  return static_cast<int>(port - body.inputs.begin());
}

Register number_register(ProgramWriter& writer, double value, DType dtype = DType::kF32) {
  return writer.constant(tensor_of_doubles(dtype, {}, {value}));
}

// The magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6 lie on three lines.
Register e2m1_register(ProgramWriter& writer, Register nibble) {
  using enum ScalarOp;
  const Register m = writer.cast(writer.map(kAnd, {nibble, number_register(writer, 7, DType::kU8)}), DType::kF32);
  const auto line = [&](double slope, double offset) {
    return writer.map(kAdd, {writer.map(kMul, {m, number_register(writer, slope)}), number_register(writer, offset)});
  };
  const Register magnitude = writer.map(kMax, {writer.map(kMax, {line(0.5, 0), line(1, -2)}), line(2, -8)});
  const Register is_positive = writer.map(kLess, {nibble, number_register(writer, 8, DType::kU8)});
  return writer.map(kSelect, {is_positive, magnitude, writer.map(kNeg, {magnitude})});
}

}  // namespace

std::optional<Values> join_with_quantized_weights(Builder& b, const Node& node, const Values& inputs) {
  const auto* gather = node.op.as<Gather>();
  if (gather == nullptr && !node.op.is<MatMul>()) return std::nullopt;
  const Value matrix = inputs[gather != nullptr ? 0 : 1];
  const Value weights = dequantized_matrix(matrix);
  if (!weights || inputs.size() != 2) return std::nullopt;
  return gather != nullptr ? gather_quantized(b, *gather, weights, inputs[1], matrix.dtype())
                           : multiply_quantized(b, inputs[0], weights);
}

Register quantized_weight(const Graph& body, const Node& matmul, const Dim& n, const Dim& k, Elements& elements,
                          ProgramWriter& writer) {
  using enum ScalarOp;
  const WeightFormat& format = matmul.op.as<QuantizedMatMul>()->format;
  const auto load = [&](int operand, int64_t weights_an_element) {
    const ValueId value = matmul.inputs[operand];
    return elements.at(value, position_in(body.type(value).shape, {n, floor_div(k, Dim(weights_an_element))}), {});
  };
  Register code = load(1, 8 / bit_width(format.code_type));
  if (bit_width(format.code_type) == 4) {
    const Register shift = writer.cast(writer.index(floor_mod(k, Dim(2)) * 4), DType::kU8);
    code = writer.map(kAnd, {writer.map(kShiftRight, {code, shift}), number_register(writer, 15, DType::kU8)});
  }
  Register steps = format.code_type == DType::kF4E2M1 ? e2m1_register(writer, code) : writer.cast(code, DType::kF32);
  if (!is_float(format.code_type)) {
    const Register zero = matmul.inputs.size() > 3 ? writer.cast(load(3, format.group_size), DType::kF32)
                                                   : number_register(writer, format.default_zero_point());
    steps = writer.map(kSub, {steps, zero});
  }
  return writer.map(kMul, {steps, load(2, format.group_size)});
}

QuantizedMatMulProblem describe_quantized_matmul(const Step& step, const Node& matmul, Epilogue epilogue) {
  const Graph& body = *step.body;
  const WeightFormat& format = matmul.op.as<QuantizedMatMul>()->format;
  const Shape& result = body.type(matmul.outputs[0]).shape;
  const auto input = [&](int operand) { return input_number(body, matmul.inputs[operand]); };
  return {.x = input(0),
          .codes = input(1),
          .scales = input(2),
          .zero_points = matmul.inputs.size() > 3 ? std::optional(input(3)) : std::nullopt,
          .m = element_count({result.begin(), result.end() - 1}),
          .n = result.back().constant().value_or(0),
          .k = format.k,
          .code_type = format.code_type,
          .group_size = format.group_size,
          .may_quantize_activations = format.may_quantize_activations,
          .output_strides = step.output_strides,
          .epilogue = std::move(epilogue)};
}

WeightFormat weight_format(const QuantizedMatMulProblem& matmul) {
  return {matmul.code_type, matmul.group_size, matmul.k, matmul.may_quantize_activations};
}

bool has_constant_weights(const Problem& problem) {
  const QuantizedMatMulProblem& matmul = *problem.as<QuantizedMatMulProblem>();
  return matmul.n > 0 && problem.constants[matmul.codes] && problem.constants[matmul.scales] &&
         (!matmul.zero_points || problem.constants[*matmul.zero_points]);
}

bool only_holds_weights(const Problem& problem, int input) {
  const QuantizedMatMulProblem& matmul = *problem.as<QuantizedMatMulProblem>();
  const auto loads_it = [&](const Instruction& instruction) {
    return instruction.kind == Instruction::Kind::kLoad && instruction.buffer == input;
  };
  return (input == matmul.codes || input == matmul.scales || input == matmul.zero_points) && input != matmul.x &&
         std::ranges::none_of(matmul.epilogue.program.code, loads_it);
}

Problem with_dense_weights(const Problem& problem) {
  const QuantizedMatMulProblem& matmul = *problem.as<QuantizedMatMulProblem>();
  Graph body = *problem.body;
  const ValueId weights = append_input(body, "weights", {problem.inputs[matmul.x].dtype, {matmul.n, matmul.k}});
  for (Node& node : body.nodes) {
    if (!node.op.is<QuantizedMatMul>()) continue;
    node.op = MatMul{};
    node.inputs = {node.inputs[0], weights};
  }
  Graph alone;
  std::vector<ValueId> inputs;
  for (const TensorType& type : body.input_types()) inputs.push_back(append_input(alone, {}, type));
  const Step step{std::make_shared<const Graph>(std::move(body)), matmul.output_strides};
  Problem dense = describe_step(alone, append_node(alone, step, inputs, problem.outputs));
  std::ranges::copy(problem.constants, dense.constants.begin());
  dense.name = problem.name;
  return dense;
}

}  // namespace temper::loop
