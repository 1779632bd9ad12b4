#include "loop/prologue.h"

#include <algorithm>
#include <map>
#include <span>

#include "ir/ops/quantized_weights.h"
#include "ir/rebuild.h"
#include "loop/domain.h"
#include "loop/lower.h"
#include "loop/region.h"
#include "loop/step_body.h"
#include "loop/views.h"

namespace temper::loop {
namespace {

using ValueMap = std::map<ValueId, ValueId>;

bool is_any_matmul(const Node& node) { return node.op.is<MatMul>() || node.op.is<QuantizedMatMul>(); }

/// Appends the nodes of `from` that are in [first, end). `values` has their inputs, and gains their results.
void copy_nodes(const Graph& from, int first, int end, ValueMap& values, Graph& to) {
  for (int id = first; id < end; ++id) {
    const Node& node = from.nodes[id];
    std::vector<ValueId> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(values.at(input));
    Types types;
    for (const ValueId output : node.outputs) types.push_back(from.type(output));
    const Node& copy = append_node(to, node.op, std::move(inputs), types, node.layers);
    for (int at = 0; at < count_of(types); ++at) values[node.outputs[at]] = copy.outputs[at];
  }
}

Problem describe_half(Graph body, const Problem& whole) {
  Graph alone;
  std::vector<ValueId> inputs;
  for (const TensorType& type : body.input_types()) inputs.push_back(append_input(alone, {}, type));
  const Types outputs = body.output_types();
  const Step step{std::make_shared<const Graph>(std::move(body))};
  Problem half = describe_step(alone, append_node(alone, step, inputs, outputs));
  std::ranges::copy(whole.constants, half.constants.begin());
  half.name = whole.name;
  return half;
}

/// A program without reductions can just as well call its axis a reduced one.
void make_axis_reduced(Program& program) {
  program.reduced = std::exchange(program.parallel, {});
  const auto varies = [&](const Dim& dim) { return dim.depends_on(program.reduced[0].variable.as_symbol()->name); };
  for (Instruction& instruction : program.code) {
    instruction.is_inner =
        varies(instruction.index) || std::ranges::any_of(instruction.guards, varies) ||
        std::ranges::any_of(instruction.operands, [&](Register operand) { return program.code[operand].is_inner; });
  }
  for (Store& store : program.stores) store.is_inner = true;
}

bool to_row_program(Program& program, const Dim& length) {
  Bindings fixed;
  for (const Dim& symbol : free_symbols(program))
    if (symbol.bounds().min == symbol.bounds().max) fixed[symbol.as_symbol()->name] = symbol.bounds().min;
  if (!fixed.empty()) program = specialise(program, fixed);
  const auto is_reduction = [](const Instruction& each) { return each.kind == Instruction::Kind::kReduce; };
  const auto is_row = [&](const std::vector<Axis>& axes) {
    return axes.size() == 1 && axes[0].extent == length && axes[0].variable.as_symbol() != nullptr;
  };
  if (program.reduced.empty() && is_row(program.parallel) && std::ranges::none_of(program.code, is_reduction))
    make_axis_reduced(program);
  return program.parallel.empty() && is_row(program.reduced) && std::ranges::all_of(program.stores, &Store::is_inner);
}

/// Whether `reader` is a GEMM of one row, `x`, which it reads in no other way.
bool multiplies_row(const Graph& steps, const Node& reader, ValueId x) {
  const auto* step = reader.op.as<Step>();
  if (step == nullptr || !step->output_strides.empty() || step->body->nodes.empty()) return false;
  const Graph& body = *step->body;
  const Node& gemm = body.nodes.front();
  if (!is_any_matmul(gemm) || std::ranges::count(reader.inputs, x) != 1) return false;
  const ValueId operand = body.inputs[std::ranges::find(reader.inputs, x) - reader.inputs.begin()].value;
  const Shape& shape = steps.type(x).shape;
  return gemm.inputs[0] == operand && use_counts(body)[operand] == 1 && shape.back().is_constant() &&
         element_count(shape).bounds().min == shape.back().value() &&
         element_count(shape).bounds().max == shape.back().value();
}

Node joint_step(const Graph& steps, const Node& prologue, const Node& gemm) {
  const Graph& first = *prologue.op.as<Step>()->body;
  const Graph& second = *gemm.op.as<Step>()->body;
  Graph body;
  Node joint{gemm.op, {}, gemm.outputs, gemm.layers};
  const auto add_inputs = [&](const Node& step, const Graph& half) {
    ValueMap values;
    for (int at = 0; at < count_of(step.inputs); ++at) {
      if (step.inputs[at] == prologue.outputs[0]) continue;
      values[half.inputs[at].value] = append_input(body, text("in{}", body.inputs.size()), steps.type(step.inputs[at]));
      joint.inputs.push_back(step.inputs[at]);
    }
    return values;
  };
  ValueMap of_first = add_inputs(prologue, first);
  ValueMap of_second = add_inputs(gemm, second);
  copy_nodes(first, 0, count_of(first.nodes), of_first, body);
  of_second[second.nodes.front().inputs[0]] = of_first.at(first.outputs[0].value);
  copy_nodes(second, 0, count_of(second.nodes), of_second, body);
  for (const Port& output : second.outputs) body.outputs.push_back({output.name, of_second.at(output.value)});
  joint.op = Step{std::make_shared<const Graph>(std::move(body))};
  for (const std::string& layer : prologue.layers)
    if (std::ranges::count(joint.layers, layer) == 0) joint.layers.push_back(layer);
  return joint;
}

bool may_be_prologue(const Node& node) {
  const auto* step = node.op.as<Step>();
  if (step == nullptr || node.outputs.size() != 1 || !step->output_strides.empty()) return false;
  const Node* anchor = find_anchor(*step->body);
  return (anchor == nullptr || anchor->op.is<Reduce>()) && gemm_after_prologue(*step->body) == nullptr;
}

}  // namespace

const Node* gemm_after_prologue(const Graph& body) {
  const auto gemm = std::ranges::find_if(body.nodes, is_any_matmul);
  if (gemm == body.nodes.end() || body.producer(gemm->inputs[0]) == nullptr) return nullptr;
  const ValueId base = read_in_place(body, gemm->inputs[0], operand_layout(gemm->op, 0)).base;
  return body.producer(base) != nullptr ? &*gemm : nullptr;
}

std::optional<PrologueAndGemm> split_prologue(const Problem& problem) {
  const Graph& body = *problem.body;
  const Node* gemm = problem.as<PrimitiveProblem>() != nullptr ? gemm_after_prologue(body) : nullptr;
  if (gemm == nullptr) return std::nullopt;
  const ValueId x = gemm->inputs[0];
  const int position = body.values[gemm->outputs[0]].producer;
  const auto with_inputs = [&](ValueMap& values) {
    Graph half;
    for (const Port& input : body.inputs) values[input.value] = append_input(half, input.name, body.type(input.value));
    return half;
  };
  ValueMap of_first;
  Graph first = with_inputs(of_first);
  copy_nodes(body, 0, position, of_first, first);
  first.outputs.push_back({"out0", of_first.at(x)});
  Problem prologue = describe_half(std::move(first), problem);
  if (!prologue.program || !to_row_program(*prologue.program, body.type(x).shape.back())) return std::nullopt;

  ValueMap of_second;
  Graph second = with_inputs(of_second);
  of_second[x] = append_input(second, "row", body.type(x));
  copy_nodes(body, position, count_of(body.nodes), of_second, second);
  for (const Port& output : body.outputs) second.outputs.push_back({output.name, of_second.at(output.value)});
  PrologueAndGemm halves{std::move(prologue), describe_half(std::move(second), problem)};
  shift_checks(halves.gemm, position);
  return halves;
}

Graph with_prologues(Graph steps, const std::function<bool(const Graph&, const Node&)>& takes) {
  const std::vector<std::vector<NodeId>> readers = users(steps);
  const std::vector<int> uses = use_counts(steps);
  bool has_changed = false;
  for (Node& node : steps.nodes) {
    if (!node.op.is<Step>())
      node.op = with_subgraphs(node.op, [&](const Graph& subgraph) { return with_prologues(subgraph, takes); });
    if (!may_be_prologue(node) || uses[node.outputs[0]] != count_of(readers[node.outputs[0]])) continue;
    const std::vector<NodeId>& gemms = readers[node.outputs[0]];
    std::vector<Node> joint;
    for (const NodeId gemm : gemms) {
      if (!multiplies_row(steps, steps.nodes[gemm], node.outputs[0])) break;
      Node step = joint_step(steps, node, steps.nodes[gemm]);
      if (gemm_after_prologue(*step.op.as<Step>()->body) == nullptr || !takes(steps, step)) break;
      joint.push_back(std::move(step));
    }
    if (joint.size() != gemms.size()) continue;
    for (int at = 0; at < count_of(gemms); ++at) steps.nodes[gemms[at]] = std::move(joint[at]);
    has_changed |= !gemms.empty();
  }
  return has_changed ? remove_dead_nodes(std::move(steps)) : std::move(steps);
}

}  // namespace temper::loop
