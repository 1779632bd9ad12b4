#include "import/layers/layer_graph.h"

#include <algorithm>

#include "import/layers/message.h"
#include "import/layers/plugins.h"
#include "import/layers/unread.h"

namespace temper {
namespace {

/// The layers that are needed, each after its inputs, and otherwise in the order of the file.
std::vector<int> conversion_order(const LayerGraph& network) {
  std::vector<int> roots;
  for (int i = 0; i < count_of(network.layers); ++i) {
    if (network.layers[i].is_kept) roots.push_back(i);
  }
  for (const auto& [name, output] : network.outputs) roots.push_back(output.layer);

  enum class State : std::uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(network.layers.size());
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> path;  // A layer, and how many of its inputs were visited.
  const auto enter = [&](int layer) {
    if (states[layer] == State::kOpen) {
      fail(Code::kInvalidModel, "layer {} depends on its own output", quote(network.layers[layer].name));
    }
    if (states[layer] == State::kDone) return;
    states[layer] = State::kOpen;
    path.emplace_back(layer, 0);
  };
  for (const int root : roots) {
    for (enter(root); !path.empty();) {
      auto& [layer, visited] = path.back();
      if (visited < network.layers[layer].inputs.size()) {
        enter(network.layers[layer].inputs[visited++].layer);
        continue;
      }
      states[layer] = State::kDone;
      order.push_back(layer);
      path.pop_back();
    }
  }
  return order;
}

class Converter {
 public:
  Converter(const LayerGraph& network, Unread& unread)
      : network_(network), unread_(unread), outcomes_(network.layers.size()), results_(network.layers.size()) {}

  Graph convert(const ImportOptions& options) {
    std::vector<int> order = conversion_order(network_);
    declare_inputs(order, options);
    for (const int index : order) {
      const SourceLayer& layer = network_.layers[index];
      at_place([&] { return text("layer {} ({})", quote(layer.name), layer.type); },
               [&] { outcomes_[index] = convert_layer(layer, results_[index]); });
      if (options.note_input) note_input(layer, options);
    }
    if (!unknown_.empty()) fail_unknown_layers(unknown_);
    for (const auto& [name, output] : network_.outputs) {
      if (output.index == LayerOutput::kAll) {
        const Values& values = results_[output.layer];
        for (size_t i = 0; i < values.size(); ++i) b_.output(i == 0 ? name : text("{}_{}", name, i), values[i]);
      } else if (const Value value = value_of(output)) {
        b_.output(name, value);
      } else if (!network_.has_guessed_outputs) {
        fail(Code::kInvalidArgument, "output {} is on a branch that inference does not take", quote(name));
      }
    }
    if (b_.graph().outputs.empty()) fail(Code::kInvalidModel, "the model has no outputs");
    return b_.finish();
  }

 private:
  enum class Outcome : std::uint8_t { kConverted, kNotTaken, kBlocked };

  void declare_inputs(std::vector<int> needed, ImportOptions options) {
    std::sort(needed.begin(), needed.end());
    std::erase_if(needed, [&](int index) { return !network_.layers[index].input_dtype; });
    for (int i = 0; i < count_of(network_.layers); ++i) {
      const bool is_needed = std::binary_search(needed.begin(), needed.end(), i);
      if (network_.layers[i].input_dtype && !is_needed) options.input_shapes.erase(network_.layers[i].name);
    }
    std::vector<DeclaredInput> declared;
    for (const int index : needed)
      declared.push_back({network_.layers[index].name, network_.layers[index].input_shape});
    const std::vector<Shape> shapes = resolve_input_shapes(declared, options);
    for (size_t i = 0; i < needed.size(); ++i) {
      results_[needed[i]] = {b_.input(declared[i].name, {*network_.layers[needed[i]].input_dtype, shapes[i]})};
    }
  }

  void note_input(const SourceLayer& layer, const ImportOptions& options) const {
    const auto is_computed = [&](const LayerOutput& input) {
      const Values& results = results_[input.layer];
      return input.index >= 0 && input.index < count_of(results) && results[input.index] &&
             results[input.index].constant() == nullptr;
    };
    if (std::count_if(layer.inputs.begin(), layer.inputs.end(), is_computed) != 1 || !is_computed(layer.inputs[0]))
      return;
    if (!layer.input_name.empty()) {
      options.note_input(layer.name, layer.input_name);
    } else if (layer.inputs[0].index == 0) {
      options.note_input(layer.name, network_.layers[layer.inputs[0].layer].name);
    }
  }

  /// Null on a branch that is not taken.
  Value value_of(LayerOutput output) const {
    if (outcomes_[output.layer] != Outcome::kConverted) return {};
    const Values& results = results_[output.layer];
    if (output.index >= count_of(results)) {
      fail(Code::kInvalidModel, "output {} of layer {} is asked for, but it has {}", output.index,
           quote(network_.layers[output.layer].name), results.size());
    }
    return results[output.index];
  }

  Outcome gather_inputs(const SourceLayer& layer, Values& inputs) const {
    bool is_blocked = false;
    for (const LayerOutput& input : layer.inputs) {
      const Outcome outcome = outcomes_[input.layer];
      const bool is_taken = outcome == Outcome::kConverted && (input.index < 0 || value_of(input));
      if (outcome == Outcome::kBlocked) {
        is_blocked = true;
      } else if (!is_taken) {
        if (!layer.joins_branches) return Outcome::kNotTaken;
      } else if (input.index == LayerOutput::kAll) {
        inputs.insert(inputs.end(), results_[input.layer].begin(), results_[input.layer].end());
      } else if (input.index != LayerOutput::kNone) {
        inputs.push_back(value_of(input));
      }
    }
    if (is_blocked) return Outcome::kBlocked;
    return layer.joins_branches && inputs.empty() ? Outcome::kNotTaken : Outcome::kConverted;
  }

  /// For an input of the network, `results` comes with its value.
  Outcome convert_layer(const SourceLayer& layer, Values& results) {
    Values inputs = results;
    const Outcome outcome = gather_inputs(layer, inputs);
    if (outcome == Outcome::kNotTaken) return outcome;
    const LayerFunction function = layer.convert ? layer.convert : find_plugin(layer.type, layer.fields);
    if (!function) unknown_.push_back({layer.name, layer.type});
    if (!function || outcome == Outcome::kBlocked) return Outcome::kBlocked;
    b_.set_layers({layer.name});
    const Layer call{b_, layer.name, inputs, layer.fields, layer.output_count};
    results = function(call);
    unread_.add(call, layer.type, [&](std::string_view field) { return network_.has_no_effect(layer, field); });
    return Outcome::kConverted;
  }

  const LayerGraph& network_;
  Unread& unread_;
  Builder b_;
  std::vector<Outcome> outcomes_;
  std::vector<Values> results_;
  std::vector<UnknownLayer> unknown_;
};

}  // namespace

void LayerGraph::apply_corrections(const ImportOptions& options) {
  Corrections corrections(options);
  for (SourceLayer& layer : layers) {
    for (const auto& [field, written] : corrections.take(layer.name)) layer.fields.correct(field, written);
  }
  corrections.require_all_applied();
}

LayerNames::LayerNames(const std::vector<SourceLayer>& layers) {
  for (const SourceLayer& layer : layers) {
    if (!indices_.emplace(layer.name, count_of(indices_)).second) {
      fail(Code::kInvalidModel, "two layers are named {}", quote(layer.name));
    }
  }
}

std::optional<LayerOutput> LayerNames::find(std::string_view name) const {
  if (const auto whole = indices_.find(name); whole != indices_.end()) return LayerOutput{whole->second, 0};
  const size_t colon = name.rfind(':');
  const auto layer = indices_.find(name.substr(0, colon));
  const int64_t index = parse_integer(name.substr(colon + 1)).value_or(-1);
  if (layer == indices_.end() || index < 0 || index > INT32_MAX) return std::nullopt;
  return LayerOutput{layer->second, static_cast<int>(index)};
}

LayerOutput LayerNames::input_of(const SourceLayer& reader, std::string_view name) const {
  if (const std::optional<LayerOutput> output = find(name)) return *output;
  fail(Code::kInvalidModel, "layer {} reads {}, which no layer gives", quote(reader.name), quote(name));
}

LayerOutput LayerNames::requested(std::string_view name) const {
  if (const std::optional<LayerOutput> output = find(name)) return *output;
  fail(Code::kInvalidArgument, "the model has no tensor {} to make an output of", quote(name));
}

Graph convert_layers(const LayerGraph& network, const ImportOptions& options) {
  Graph graph;
  Unread unread(options);
  unread.report_after([&] { graph = Converter(network, unread).convert(options); });
  return graph;
}

DeclaredShape declare_shape(const Ints& sizes) {
  std::vector<DeclaredDim> shape;
  for (const int64_t size : sizes) shape.push_back({size, ""});
  return shape;
}

}  // namespace temper
