// If, Loop and Scan.
#include <algorithm>
#include <array>

#include "import/onnx/loops.h"
#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

Items import_branch(Builder& b, const Call& node, bool branch) {
  return node.import_graph(b, node.graph(branch ? "then_branch" : "else_branch"), {});
}

Items branch(Builder& b, const Call& node) {
  const Value condition = b.cast(as_scalar(node.input(0)), DType::kBool);
  if (const auto known = node.answer(condition)) return import_branch(b, node, *known);
  const std::array builders = {b.subgraph(), b.subgraph()};
  const std::array graphs = {&node.graph("else_branch"), &node.graph("then_branch")};
  std::array<Items, 2> results;
  for (const int taken : {1, 0}) {
    try {
      results[taken] = node.import_graph(*builders[taken], *graphs[taken], {});
    } catch (const Error& error) {
      // The branch may be meant for other shapes than this engine's. It is an error only if it is taken.
      if (error.code() != Code::kInvalidModel) throw;
      return require_condition(b, condition, taken == 0, error.what(), import_branch(b, node, taken == 0));
    }
  }
  if (results[0].size() != results[1].size()) {
    fail(Code::kInvalidModel, "one branch has {} outputs and the other {}", results[1].size(), results[0].size());
  }
  if (!std::ranges::equal(results[0], results[1], std::not_fn(ranks_differ))) throw Question(condition);
  return join_branches(b, condition, *builders[1], results[1], *builders[0], results[0]);
}

/// Splits what a body gives, from `first` on, into states and values to collect.
Trip trip_from(const Items& outputs, int first, int state_count) {
  if (count_of(outputs) < first + state_count) {
    fail(Code::kInvalidModel, "the body has {} outputs, but needs at least {}", outputs.size(), first + state_count);
  }
  Trip trip{{outputs.begin() + first, outputs.begin() + first + state_count}};
  for (int i = first + state_count; i < count_of(outputs); ++i) {
    if (!outputs[i].tensor) fail(Code::kInvalidModel, "output {} of the body is collected, so it must be a tensor", i);
    trip.collected.push_back(outputs[i]);
  }
  return trip;
}

Items results_of(const Trip& last) {
  Items results = last.states;
  results.insert(results.end(), last.collected.begin(), last.collected.end());
  return results;
}

Items items_between(const Call& node, int first, int end) {
  Items items;
  for (int i = first; i < end; ++i) items.push_back(node.item(i));
  return items;
}

/// Some bodies declare the trip number and the condition as vectors of one.
Value with_declared_rank(Builder& b, Value scalar, const GraphDef& body, int input) {
  const bool is_vector =
      input < count_of(body.inputs) && body.inputs[input].type.shape && body.inputs[input].type.shape->size() == 1;
  return b.with_rank(scalar, is_vector ? 1 : 0);
}

Items loop(Builder& outer, const Call& node) {
  const GraphDef& body = node.graph("body");
  const LoopLimits limits{node.has_input(0) ? as_i64(as_scalar(node.input(0))) : Value(),
                          node.has_input(1) ? outer.cast(as_scalar(node.input(1)), DType::kBool) : Value()};
  const auto build_trip = [&](Builder& b, Value number, const Items& states) {
    Items inputs = {with_declared_rank(b, number, body, 0), with_declared_rank(b, b.scalar(1, DType::kBool), body, 1)};
    inputs.insert(inputs.end(), states.begin(), states.end());
    const Items outputs = node.import_graph(b, body, inputs);
    Trip trip = trip_from(outputs, 1, count_of(states));
    // Without a first condition the specification ignores this one, but its reference and other runtimes do not.
    trip.go_on = b.cast(outputs[0].tensor, DType::kBool);
    return trip;
  };
  return results_of(build_loop(outer, limits, items_between(node, 2, node.input_count()), build_trip));
}

/// `x[number]`
Item row_of(Builder& b, Item x, Value number) {
  if (!x.tensor) fail(Code::kInvalidModel, "a sequence cannot be scanned");
  x.tensor = b.take(x.tensor, number, 0);
  return x;
}

/// The axes of a tensor that are the model's, without that of a string's bytes.
int own_rank(const Item& x) { return x.tensor.rank() - (x.has_strings ? 1 : 0); }

/// `inputs` are the states, then the tensors to scan. With a `length`, only so many steps are taken, and the rest of
/// what is collected is zero.
Items scan_once(Builder& outer, const Call& node, const Items& inputs, int scanned_count, Value length = {}) {
  const int state_count = count_of(inputs) - scanned_count;
  const Ints axes = node.ints("scan_input_axes", scanned_count, 0);
  const Ints directions = node.ints(node.opset() < 9 ? "directions" : "scan_input_directions", scanned_count, 0);
  Items scanned(inputs.begin() + state_count, inputs.end());
  for (int i = 0; i < scanned_count; ++i) {
    Value& x = scanned[i].tensor;
    x = outer.move_axis(x, resolve_axis(axes[i], own_rank(scanned[i])), 0);
    outer.require_equal(x.dim(0), scanned[0].tensor.dim(0), "one input has {} steps and another {}");
  }
  const Dim capacity = scanned[0].tensor.dim(0);
  const Dim steps = length ? read_dim(outer, length) : capacity;
  outer.require_at_most(steps, capacity, "a sequence has length {}, but the inputs have {} steps");
  Trip last =
      build_loop(outer, {outer.dim(steps)}, {inputs.begin(), inputs.begin() + state_count},
                 [&](Builder& b, Value number, Items operands) {
                   for (int i = 0; i < scanned_count; ++i) {
                     operands.push_back(row_of(b, scanned[i], directions[i] != 0 ? b.dim(steps - 1) - number : number));
                   }
                   return trip_from(node.import_graph(b, node.graph("body"), operands), 0, state_count);
                 });
  const int count = count_of(last.collected);
  for (int i = 0; i < count; ++i) {
    Value& stack = last.collected[i].tensor;
    const int64_t axis = node.ints("scan_output_axes", count, 0)[i];
    if (axis < 0 && last.collected[i].rank) fail(Code::kUnsupported, "an output of open rank has a negative axis");
    if (node.ints("scan_output_directions", count, 0)[i] != 0) stack = reversed(stack, 0);
    if (length)
      stack = outer.pad(stack, Shape(stack.rank(), 0), joined({capacity - steps}, Shape(stack.rank() - 1, 0)), 0);
    stack = outer.move_axis(stack, 0, resolve_axis(axis, own_rank(last.collected[i])));
  }
  return results_of(last);
}

Items scan(Builder& outer, const Call& node) {
  const Items inputs = items_between(node, node.opset() < 9 ? 1 : 0, node.input_count());
  const int64_t scanned_count = node.positive("num_scan_inputs");
  if (scanned_count > count_of(inputs))
    fail(Code::kInvalidModel, "{} inputs are to be scanned, but there are {}", scanned_count, inputs.size());
  if (node.opset() >= 9) return scan_once(outer, node, inputs, static_cast<int>(scanned_count));
  // In opset 8 every input and output has a batch axis in front.
  return results_of(
      build_loop(outer, {outer.dim(node.input(1).dim(0))}, {}, [&](Builder& b, Value number, const Items&) {
        Items rows;
        for (const Item& input : inputs) rows.push_back(row_of(b, input, number));
        const Value length = node.has_input(0) ? b.take(node.input(0), number, 0) : Value();
        return trip_from(scan_once(b, node, rows, static_cast<int>(scanned_count), length), 0, 0);
      }));
}

}  // namespace

Operators control_operators() {
  return {{"If", branch}, {"Loop", loop, "The rank of a state may change, but not keep growing."}, {"Scan", scan}};
}

}  // namespace temper::onnx
