#include "engine/sections.h"

#include <algorithm>
#include <array>

#include "engine/encoding.h"
#include "ir/ops/paged_attention.h"
#include "support/dtype.h"
#include "support/option_names.h"

namespace temper {
namespace {

// In the order of the enum. Files hold the names, so the enum is free to change.
constexpr std::array<std::string_view, 9> kStateKindNames = {
    "plain", "cache", "counter", "in_place", "undo_places", "undo_rows", "block_table", "key_pool", "value_pool"};

template <class Enum>
Enum decode_enum(Decoder& in, std::span<const std::string_view> names) {
  const std::string name = in.string();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail(Code::kUnsupported, "this release does not know {}", quote(name));
  return static_cast<Enum>(found - names.begin());
}

void encode_layouts(Encoder& out, const std::vector<Layout>& layouts) {
  out.count(layouts.size());
  for (const Layout layout : layouts) out.string(layout_name(layout));
}

std::vector<Layout> decode_layouts(Decoder& in, const Types& ports) {
  if (in.count() != ports.size()) fail(Code::kDamagedEngine, "it does not list the graph's inputs and outputs");
  std::vector<Layout> layouts;
  for (const TensorType& port : ports)
    if (layouts.emplace_back(decode_enum<Layout>(in, kLayoutNames)) == Layout::kChannelsLast && port.rank() < 3)
      fail(Code::kDamagedEngine, "a tensor of rank {} cannot be channels-last", port.rank());
  return layouts;
}

void encode_profile(Encoder& out, const SymbolRanges& profile) {
  out.count(profile.size());
  for (const auto& [symbol, range] : profile) {
    out.string(symbol);
    for (const int64_t size : {range.min, range.opt, range.max}) out.number(size);
  }
}

SymbolRanges decode_profile(Decoder& in) {
  SymbolRanges profile;
  for (auto left = in.count(); left > 0; --left) {
    Range& range = profile[in.string()];
    for (int64_t* size : {&range.min, &range.opt, &range.max}) *size = in.number<int64_t>();
    if (range.min < 0 || range.min > range.opt || range.opt > range.max)
      fail(Code::kDamagedEngine, "{}:{}:{} is not a range", range.min, range.opt, range.max);
  }
  return profile;
}

void encode_pairs(Encoder& out, const std::map<std::string, std::string>& pairs) {
  out.count(pairs.size());
  for (const auto& [key, value] : pairs) {
    out.string(key);
    out.string(value);
  }
}

std::map<std::string, std::string> decode_pairs(Decoder& in) {
  std::map<std::string, std::string> pairs;
  for (auto left = in.count(); left > 0; --left) {
    std::string& value = pairs[in.string()];
    value = in.string();
  }
  return pairs;
}

void encode_trials(Encoder& out, const std::vector<Trial>& trials) {
  out.count(trials.size());
  for (const Trial& trial : trials) {
    out.string(trial.tactic);
    out.string(trial.config);
    out.number(trial.time_us);
    out.string(trial.rejected);
  }
}

std::vector<Trial> decode_trials(Decoder& in) {
  std::vector<Trial> trials;
  for (auto left = in.count(); left > 0; --left)
    trials.push_back({in.string(), in.string(), in.number<double>(), in.string()});  // Braces evaluate in order.
  return trials;
}

bool is_consistent(const Graph& graph, const States& states, int slot) {
  const StateSlot& form = states.slots[slot];
  const TensorType& taken = graph.type(states.input(graph, slot).value);
  const TensorType& given = graph.type(states.output(graph, slot).value);
  const Axes axes = axis_range(0, taken.rank());
  if (taken.dtype != given.dtype || taken.rank() != given.rank() ||
      !std::is_permutation(axes.begin(), axes.end(), form.order.begin(), form.order.end()))
    return false;
  if (form.is_pool() != (slot > states.unpaged_count())) return false;
  if (form.kind == StateSlot::Kind::kPlain) return true;
  if (form.kind == StateSlot::Kind::kInPlace) return taken == given;
  if (form.is_undo_log() && taken.shape != Shape(2)) return false;
  if (form.kind == StateSlot::Kind::kUndoPlaces) return taken.dtype == DType::kI64;
  if (form.kind == StateSlot::Kind::kUndoRows)
    return form.counter >= 0 && form.counter < slot && states.slots[slot - 1].is_updated_in_place() &&
           states.slots[form.counter].kind == StateSlot::Kind::kUndoPlaces;
  if (taken.rank() == 0 || taken.dim(0).as_symbol() == nullptr) return false;
  if (form.kind == StateSlot::Kind::kCounter) return taken.dtype == DType::kU8 && taken.rank() == 2;
  if (form.kind == StateSlot::Kind::kBlockTable)
    return taken.dtype == DType::kI32 && taken.rank() == 2 && slot + 1 < states.count();
  if (form.is_pool())
    return taken == given && taken.dtype == form.dtype && taken.rank() == 4 &&
           taken.dim(1) == PagedAttention::kBlockTokens && static_sizes({taken.dim(2), taken.dim(3)});
  return taken == given && form.counter >= 0 && form.counter < slot &&
         states.slots[form.counter].kind == StateSlot::Kind::kCounter;
}

}  // namespace

std::string encode_interface(const Interface& interface) {
  Encoder out;
  out.string(precision_name(interface.precision));
  encode_layouts(out, interface.input_layouts);
  encode_layouts(out, interface.output_layouts);
  out.count(interface.profiles.size());
  for (const SymbolRanges& profile : interface.profiles) encode_profile(out, profile);
  encode_pairs(out, interface.metadata);
  return out.finish();
}

Interface decode_interface(std::string_view bytes, const Graph& portable) {
  Decoder in(bytes);
  Interface interface;
  interface.precision = decode_enum<Precision>(in, kPrecisionNames);
  interface.input_layouts = decode_layouts(in, portable.input_types());
  interface.output_layouts = decode_layouts(in, portable.output_types());
  for (auto left = in.count(); left > 0; --left) interface.profiles.push_back(decode_profile(in));
  if (interface.profiles.empty()) fail(Code::kDamagedEngine, "it has no profile");
  interface.metadata = decode_pairs(in);
  return interface;
}

std::string encode_states(const States& states) {
  Encoder out;
  out.count(states.slots.size());
  for (const StateSlot& slot : states.slots) {
    out.string(kStateKindNames.at(static_cast<size_t>(slot.kind)));
    out.string(dtype_name(slot.dtype));
    out.count(slot.order.size());
    for (const int axis : slot.order) out.count(axis);
    out.count(slot.counter);
  }
  out.count(states.per_step_symbols.size());
  for (const std::string& name : states.per_step_symbols) out.string(name);
  if (states.continue_input) out.count(*states.continue_input);
  return out.finish();
}

States decode_states(std::string_view bytes, const Graph& portable) {
  Decoder in(bytes);
  States states;
  for (auto left = in.count(); left > 0; --left) {
    StateSlot& slot = states.slots.emplace_back();
    slot.kind = decode_enum<StateSlot::Kind>(in, kStateKindNames);
    const std::string name = in.string();
    const std::optional<DType> dtype = parse_dtype(name);
    if (!dtype) fail(Code::kUnsupported, "this release does not know {}", quote(name));
    slot.dtype = *dtype;
    for (auto axes = in.count(); axes > 0; --axes) slot.order.push_back(static_cast<int>(in.count()));
    slot.counter = static_cast<int>(in.count());
  }
  for (auto left = in.count(); left > 0; --left) states.per_step_symbols.insert(in.string());
  if (states.slots.size() > std::min(portable.inputs.size(), portable.outputs.size()))
    fail(Code::kDamagedEngine, "the graph has too few inputs or outputs for {} states", states.count());
  for (int slot = 0; slot < states.count(); ++slot)
    if (!is_consistent(portable, states, slot)) fail(Code::kDamagedEngine, "state {} does not fit the graph", slot);
  if (!in.is_at_end()) {
    const std::uint64_t input = in.count();
    if (input >= portable.inputs.size() - states.slots.size() ||
        portable.type(portable.inputs[input].value).dtype != DType::kBool)
      fail(Code::kDamagedEngine, "input {} cannot say whether a sequence goes on", input);
    states.continue_input = static_cast<int>(input);
  }
  return states;
}

std::string encode_overflow(const OverflowPolicy& policy) {
  Encoder out;
  out.count(policy.native_layers.size());
  for (const std::string& layer : policy.native_layers) out.string(layer);
  return out.finish();
}

OverflowPolicy decode_overflow(std::string_view bytes) {
  Decoder in(bytes);
  OverflowPolicy policy;
  for (auto left = in.count(); left > 0; --left) policy.native_layers.insert(in.string());
  return policy;
}

std::string encode_refit(const RefitSource& source, const PrintOptions& print) {
  Encoder out;
  encode_pairs(out, source.settings);
  out.string(source.structure);
  out.count(source.weights.size());
  for (const auto& [name, tensor] : source.weights) {
    out.string(name);
    out.string(dtype_name(tensor.dtype()));
    out.count(tensor.rank());
    for (const int64_t size : tensor.shape()) out.number(size);
    out.number<int64_t>(tensor.element_count() == 0 ? 0 : print.store_weight(tensor));
  }
  encode_pairs(out, source.aliases);
  return out.finish();
}

RefitSource decode_refit(std::string_view bytes, const LoadWeight& load_weight) {
  Decoder in(bytes);
  RefitSource source{.settings = decode_pairs(in), .structure = in.string()};
  for (auto left = in.count(); left > 0; --left) {
    Tensor& tensor = source.weights[in.string()];
    const std::string type = in.string();
    const std::optional<DType> dtype = parse_dtype(type);
    if (!dtype) fail(Code::kUnsupported, "this release does not know the type {}", quote(type));
    Ints shape;
    for (auto axes = in.count(); axes > 0; --axes) shape.push_back(in.number<int64_t>());
    tensor = load_weight(in.number<int64_t>(), *dtype, shape);
  }
  source.aliases = decode_pairs(in);
  for (const auto& [alias, weight] : source.aliases)
    if (!source.weights.contains(weight)) fail(Code::kDamagedEngine, "there is no weight {}", quote(weight));
  return source;
}

std::string encode_plan(const StoredPlan& stored, const PrintOptions& print) {
  const Plan& plan = *stored.plan;
  Encoder out;
  out.string(plan.device_fingerprint);
  out.count(stored.profile);
  out.number<std::uint8_t>(plan.allow_tf32 ? 1 : 0);
  out.count(plan.typical.size());
  for (const auto& [symbol, size] : plan.typical) {
    out.string(symbol);
    out.number(size);
  }
  out.string(print_graph(plan.graph, print));
  out.count(plan.code.size());
  for (const auto& [key, code] : plan.code) {
    out.number(key);
    out.string(*code);
  }
  out.count(plan.trials.size());
  for (const auto& [key, trials] : plan.trials) {
    out.number(key);
    encode_trials(out, trials);
  }
  return out.finish();
}

StoredPlan decode_plan(std::string_view bytes, const LoadWeight& load_weight, const EngineContents& contents) {
  Decoder in(bytes);
  auto plan = std::make_shared<Plan>();
  plan->device_fingerprint = in.string();
  const std::uint64_t profile = in.count();
  if (profile >= contents.interface.profiles.size()) fail(Code::kDamagedEngine, "there is no profile {}", profile);
  plan->allow_tf32 = in.number<std::uint8_t>() != 0;
  for (auto left = in.count(); left > 0; --left) {
    int64_t& size = plan->typical[in.string()];
    size = in.number<int64_t>();
  }
  plan->graph = parse_graph(in.string(), load_weight);
  if (plan->graph.input_types() != contents.portable.input_types() ||
      plan->graph.outputs.size() != contents.portable.outputs.size())
    fail(Code::kDamagedEngine, "its inputs and outputs are not the engine's");
  for (auto left = in.count(); left > 0; --left) {
    auto& code = plan->code[in.number<std::uint64_t>()];
    code = std::make_shared<const std::string>(in.string());
  }
  for (auto left = in.count(); left > 0; --left) {
    auto& trials = plan->trials[in.number<std::uint64_t>()];
    trials = decode_trials(in);
  }
  return {static_cast<int>(profile), std::move(plan)};
}

}  // namespace temper
