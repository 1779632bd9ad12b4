#include "loop/region.h"

#include <algorithm>

#include "ir/checks.h"

namespace temper {
namespace {

bool holds_steps(const Graph& body) { return !body.nodes.empty() && body.nodes.back().op.is<Step>(); }

void shift_program_checks(loop::Program& program, int by) {
  for (loop::Instruction& instruction : program.code)
    if (loop::is_check(instruction)) instruction.int_value += by;
}

}  // namespace

void shift_checks(Problem& problem, int by) {
  if (problem.program) shift_program_checks(*problem.program, by);
  std::visit(
      [&](auto& form) {
        if constexpr (requires { form.epilogue; }) shift_program_checks(form.epilogue.program, by);
      },
      problem.form);
}

bool RegionPart::is_needed_outside() const { return std::ranges::count(region_outputs, first_output) > 0; }

bool is_region(const Step& step) { return holds_steps(*step.body); }
bool is_region(const Problem& problem) { return problem.body != nullptr && holds_steps(*problem.body); }

std::vector<RegionPart> parts_of(const Problem& region) {
  const Graph& body = *region.body;
  std::vector<int> buffer_of(body.values.size());
  int buffers = 0;
  for (const Port& input : body.inputs) buffer_of[input.value] = buffers++;
  std::vector<RegionPart> parts;
  int checks_before = 0;
  for (const Node& node : body.nodes) {
    if (node.op.is<Reshape>()) {
      buffer_of[node.outputs[0]] = buffer_of[node.inputs[0]];
      continue;
    }
    if (!node.op.is<Step>() || is_region(*node.op.as<Step>()))
      fail(Code::kDamagedEngine, "a region holds a {}, which is no plain step", node.op.name());
    RegionPart& part = parts.emplace_back(RegionPart{describe_step(body, node), {}, buffers});
    for (int i = 0; i < count_of(node.inputs); ++i) {
      part.inputs.push_back(buffer_of[node.inputs[i]]);
      if (part.inputs[i] < count_of(region.constants)) part.problem.constants[i] = region.constants[part.inputs[i]];
    }
    for (const ValueId output : node.outputs) buffer_of[output] = buffers++;
    shift_checks(part.problem, checks_before);
    checks_before += count_of(part.problem.body->nodes);
  }
  std::vector<int> outputs;
  for (const Port& output : body.outputs) {
    const int buffer = buffer_of[output.value];
    if (buffer < count_of(body.inputs) || std::ranges::count(outputs, buffer) > 0)
      fail(Code::kDamagedEngine, "an output of a region is an input, or another output");
    outputs.push_back(buffer);
  }
  const std::vector<ValueId>& last = body.nodes.back().outputs;
  if (std::ranges::mismatch(last, body.outputs, {}, {}, &Port::value).in1 != last.end())
    fail(Code::kDamagedEngine, "the outputs of a region do not begin with those of its last step");
  for (RegionPart& part : parts) part.region_outputs = outputs;
  return parts;
}

bool has_checks(const Step& step) {
  return std::ranges::any_of(step.body->nodes, [](const Node& node) {
    return is_check(node.op) || (node.op.is<Step>() && has_checks(*node.op.as<Step>()));
  });
}

CheckPlace find_check(const Node& step, int number) {
  const Graph& body = *step.op.as<Step>()->body;
  if (!holds_steps(body)) {
    TEMPER_CHECK(number >= 0 && number < count_of(body.nodes) && is_check(body.nodes[number].op));
    return {&step, &body.nodes[number]};
  }
  for (const Node& part : body.nodes) {
    const int size = part.op.is<Step>() ? count_of(part.op.as<Step>()->body->nodes) : 0;
    if (number < size) return find_check(part, number);
    number -= size;
  }
  fail(Code::kInternal, "a region reports a check that it does not have");
}

}  // namespace temper
