#include "import/input_shapes.h"

#include <algorithm>
#include <set>

namespace temper {
namespace {

/// The compiler reserves these names for loop indices and for sizes that depend on data.
bool is_reserved(std::string_view name) { return name.starts_with('@') || name.starts_with('$'); }

/// Converters write these for "any size", without meaning that two such dimensions are equal.
bool is_placeholder(std::string_view name) {
  return name.empty() || name == "?" || name == "*" || name == "-1" || name == "None" || name == "unk" ||
         name == "dynamic" || is_reserved(name);
}

void name_open_dims(std::vector<DeclaredInput>& inputs) {
  std::set<std::string> taken;
  for (const DeclaredInput& input : inputs) {
    if (!input.shape) continue;
    for (const DeclaredDim& dim : *input.shape) taken.insert(dim.name);
  }
  for (DeclaredInput& input : inputs) {
    for (int axis = 0; input.shape && axis < count_of(*input.shape); ++axis) {
      DeclaredDim& dim = (*input.shape)[axis];
      if (dim.size >= 0 || !is_placeholder(dim.name)) continue;
      dim.name = axis_name(input.name, axis);
      while (!taken.insert(dim.name).second) dim.name.insert(0, "_");
    }
  }
}

template <class Overrides>
void require_known(const Overrides& overrides, const std::set<std::string>& known, std::string_view kind) {
  for (const auto& entry : overrides) {
    if (known.contains(entry.first)) continue;
    std::vector<std::string> quoted;
    for (const std::string& name : known) quoted.push_back(quote(name));
    fail(Code::kInvalidArgument, "the model has no {} {}; it has {}", kind, quote(entry.first),
         known.empty() ? "none" : join(quoted, ", "));
  }
}

void check_names(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  std::set<std::string> input_names;
  std::set<std::string> dim_names;
  for (const DeclaredInput& input : inputs) {
    if (!input_names.insert(input.name).second) fail(Code::kInvalidModel, "two inputs are named {}", quote(input.name));
    if (!input.shape) continue;
    for (const DeclaredDim& dim : *input.shape) {
      if (dim.size < 0) dim_names.insert(dim.name);
    }
  }
  require_known(options.input_shapes, input_names, "input");
  require_known(options.named_dims, dim_names, "dimension named");
}

std::map<std::string, Dim> settle_named_dims(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  std::map<std::string, Dim> named = options.named_dims;
  for (const DeclaredInput& input : inputs) {
    const auto given = options.input_shapes.find(input.name);
    if (given == options.input_shapes.end() || !input.shape) continue;
    if (given->second.size() != input.shape->size()) {
      fail(Code::kInvalidArgument, "input {} has rank {}, but the shape given for it is {}", quote(input.name),
           input.shape->size(), bracketed(given->second));
    }
    for (int axis = 0; axis < count_of(given->second); ++axis) {
      const DeclaredDim& dim = (*input.shape)[axis];
      if (dim.size < 0) named.try_emplace(dim.name, given->second[axis]);
    }
  }
  return named;
}

Shape shape_of(const DeclaredInput& input, const std::map<std::string, Dim>& named) {
  if (!input.shape) {
    throw Error(Code::kInvalidArgument, text("the model does not say what rank input {} has", quote(input.name)))
        .add_note(text("give it a shape, such as --shape {}=1x3x224x224", input.name));
  }
  Shape shape;
  for (const DeclaredDim& dim : *input.shape) {
    if (dim.size >= 0) {
      shape.emplace_back(dim.size);
    } else {
      shape.push_back(named.contains(dim.name) ? named.at(dim.name) : Dim::symbol(dim.name));
    }
  }
  return shape;
}

}  // namespace

std::string axis_name(std::string_view input, int64_t axis) {
  return text("{}{}_{}", is_reserved(input) ? "_" : "", input, axis);
}

std::vector<Shape> resolve_input_shapes(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  std::vector<DeclaredInput> declared = inputs;
  name_open_dims(declared);
  check_names(declared, options);
  const std::map<std::string, Dim> named = settle_named_dims(declared, options);
  std::vector<Shape> shapes;
  for (const DeclaredInput& input : declared) {
    const auto given = options.input_shapes.find(input.name);
    shapes.push_back(given != options.input_shapes.end() ? given->second : shape_of(input, named));
  }
  return shapes;
}

}  // namespace temper
