#include "onnxruntime/definition.h"

#include <algorithm>

namespace temper::ort {
namespace {

Shape shape_in(const TensorInfo& info) {
  Shape shape;
  for (std::size_t axis = 0; axis < info.shape.size(); ++axis)
    shape.push_back(info.shape[axis] >= 0 ? Network::Size(info.shape[axis]) : Network::Size(info.dim_names[axis]));
  return shape;
}

/// The axis along which a `Scan` walks its input number `index`, or none if that is a state.
std::optional<std::int64_t> scanned_axis(const Node& scan, std::size_t index) {
  const std::int64_t scanned_count = std::get<std::int64_t>(scan.attributes.at("num_scan_inputs"));
  const std::int64_t position = static_cast<std::int64_t>(index) + scanned_count - std::ssize(scan.inputs);
  if (position < 0) return std::nullopt;
  const auto axes = scan.attributes.find("scan_input_axes");
  if (axes == scan.attributes.end()) return 0;
  const auto& listed = std::get<std::vector<std::int64_t>>(axes->second);
  return position < std::ssize(listed) ? listed[position] : 0;
}

}  // namespace

Definition::Definition(const Graph& graph)
    : graph_(graph), network_(graph.opset), taken_names_(std::make_shared<std::set<std::string>>()) {}

Definition::Definition(const Graph& body, Definition& outer)
    : graph_(body), outer_(&outer), network_(outer.network_.subgraph()), taken_names_(outer.taken_names_) {}

std::string Definition::unique_name(const std::string& wanted, std::size_t result_count) {
  const auto is_taken = [&](const std::string& name) { return taken_names_->contains(name); };
  std::string name = wanted;
  for (std::size_t number = taken_names_->size();; name = wanted + "_" + std::to_string(number++)) {
    Names needed = {name};
    for (std::size_t index = 0; result_count > 1 && index < result_count; ++index)
      needed.push_back(name + ":" + std::to_string(index));
    if (std::ranges::any_of(needed, is_taken)) continue;
    taken_names_->insert(needed.begin(), needed.end());
    return name;
  }
}

void Definition::add_input(const std::string& value, DType dtype, const Shape& shape) {
  tensors_[value] = network_.input(unique_name(value), dtype, shape);
}

const std::string& Definition::tensor(const std::string& value) {
  if (const auto found = tensors_.find(value); found != tensors_.end()) return found->second;
  if (const auto found = graph_.weights.find(value); found != graph_.weights.end()) {
    const std::string name = network_.borrow_weight(found->second, unique_name(value));
    return tensors_[value] = name;
  }
  if (outer_ != nullptr) return outer_->tensor(value);
  throw Error(ErrorCode::kUnsupported, '"' + value + "\" is not a tensor of numbers");
}

// ONNX Runtime forgets the shapes of what a loop carries. Those of the first trip serve to check the body's layers: the
// loop itself works out how they change.
void Definition::add_body_inputs(const Node& owner) {
  if (graph_.inputs.empty()) return;
  const bool is_loop = owner.op == "Loop";
  if ((!is_loop && owner.op != "Scan") || graph_.inputs.size() != owner.inputs.size() || (!is_loop && graph_.opset < 9))
    throw Error(ErrorCode::kUnsupported, "the types of its body's inputs are not known");
  for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
    const std::string& value = graph_.inputs[index];
    if (is_loop && index < 2) {
      const std::optional<Shape>& declared = graph_.types.at(value).shape;
      const Shape shape(declared ? declared->size() : 0, std::int64_t{1});
      add_input(value, index == 0 ? DType::kI64 : DType::kBool, shape);
      continue;
    }
    const TensorInfo operand = outer_->network_.info(outer_->tensor(owner.inputs[index]));
    Shape shape = shape_in(operand);
    if (const std::optional<std::int64_t> axis = is_loop ? std::nullopt : scanned_axis(owner, index)) {
      const std::int64_t position = *axis < 0 ? *axis + std::ssize(shape) : *axis;
      if (position < 0 || position >= std::ssize(shape))
        throw Error(ErrorCode::kInvalidModel, '"' + owner.inputs[index] + "\" lacks the axis that is to be scanned");
      shape.erase(shape.begin() + position);
    }
    add_input(value, operand.dtype, shape);
  }
}

void Definition::define_body(const Node& owner) {
  add_body_inputs(owner);
  for (const Node& node : graph_.nodes)
    if (std::optional<Error> error = try_add(node)) throw Error(std::move(*error));
  for (const std::string& output : graph_.outputs) network_.mark_output(tensor(output));
}

std::optional<Error> Definition::try_add(const Node& node) {
  if (!node.obstacle.empty()) return Error(ErrorCode::kUnsupported, node.obstacle).add_place(node.op);
  Names inputs;
  Network::Attributes attributes = node.attributes;
  std::vector<std::unique_ptr<Definition>> bodies;
  try {
    for (const std::string& input : node.inputs) inputs.push_back(input.empty() ? input : tensor(input));
    for (const Graph& body : node.bodies) {
      bodies.emplace_back(new Definition(body, *this))->define_body(node);
      attributes.emplace(body.attribute, std::cref(bodies.back()->network_));
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory) throw;
    return error;
  }

  const int count = static_cast<int>(node.outputs.size());
  if (std::optional<Error> error = network_.check(node.op, inputs, attributes, count)) return error;
  const std::string name = unique_name(node.name, node.outputs.size());
  const Names results = count == 1 ? Names{network_.add(node.op, inputs, attributes, name)}
                                   : network_.add_multiple(count, node.op, inputs, attributes, name);
  for (int index = 0; index < count; ++index)
    if (!node.outputs[index].empty()) tensors_[node.outputs[index]] = results[index];
  return std::nullopt;
}

}  // namespace temper::ort
