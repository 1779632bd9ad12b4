// What the function that converts one layer sees. Plugins and the layers of Caffe, TensorFlow and UFF all have this
// form. Whatever it reads is checked, so it may trust the result.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "import/layers/fields.h"
#include "ir/builder.h"

namespace temper {

struct Layer {
  Builder& b;
  const std::string& name;
  Values inputs;  ///< Read them with `input` or `all_inputs`, which record what was read.
  const Fields& fields;
  int output_count = 0;  ///< How many the model names, or 0 if its format does not say.
  std::shared_ptr<std::set<int>> inputs_read = std::make_shared<std::set<int>>();

  /// For writing one layer in terms of another. What that reads of the inputs counts as read here.
  Layer with_fields(const Fields& others) const { return {b, name, inputs, others, output_count, inputs_read}; }

  int input_count() const { return count_of(inputs); }
  Values all_inputs() const;
  Value input(int index) const;
  Value input(int index, int rank) const;
  /// The elements of an input that must be known when the model is built.
  Ints constant_ints(int index) const;
  int64_t constant_int(int index) const;
  /// The `count` elements of an integer input, as sizes that are read while the graph runs if they have to be.
  std::vector<Dim> sizes(int index, int count) const;
};

using LayerFunction = std::function<Values(const Layer&)>;
using LayerTable = std::map<std::string, LayerFunction, std::less<>>;

/// Null if there is none.
LayerFunction find_in(const LayerTable& table, std::string_view type);

/// For layers that are one scalar operation on their first inputs, or one function of their first.
LayerFunction scalar_layer(ScalarOp op);
LayerFunction unary_layer(Value (*function)(Value));
LayerFunction formula(Value (*function)(const Layer&, Value));

/// The element type that a field names. Importers write types that Temper lacks under other names.
DType dtype_field(const Fields& fields, const std::string& name, std::optional<DType> fallback = {});

/// Seeded by `name`, and scaled so that a layer which sums over `fan_in` of them keeps its activations in range.
Tensor random_weights(std::string_view name, const Ints& shape, int64_t fan_in);

/// Counts a negative axis from the end.
int resolve_axis(int64_t axis, int rank);
Axes resolve_axes(const Ints& axes, int rank);

}  // namespace temper
