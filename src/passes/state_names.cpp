// Which ports are states, and what sizes they have.
#include <algorithm>
#include <bit>

#include "ir/ops/paged_attention.h"
#include "passes/states.h"

namespace temper {
namespace {

/// What the `*` of the pattern stands for in the name.
std::optional<std::string> match(const std::string& pattern, const std::string& name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos) return pattern == name ? std::optional(std::string()) : std::nullopt;
  if (name.size() + 1 < pattern.size() || !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return name.substr(star, name.size() + 1 - pattern.size());
}

std::string some_names(const std::vector<Port>& ports) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(ports.size(), kMostShown); ++i) names.push_back(quote(ports[i].name));
  return join(names, ", ") + (ports.size() > kMostShown ? text(" and {} more", ports.size() - kMostShown) : "");
}

void require_fit(const Graph& graph, const Port& output, const Port& input) {
  const TensorType& given = graph.type(output.value);
  const TensorType& taken = graph.type(input.value);
  const auto can_be_equal = [](const Dim& next, const Dim& size) {
    return !size.is_constant() || !provably_not(equal(next, size));
  };
  if (given.dtype != taken.dtype ||
      !std::equal(given.shape.begin(), given.shape.end(), taken.shape.begin(), taken.shape.end(), can_be_equal))
    fail(Code::kInvalidArgument, "output {} is {}, so it cannot become input {}, which is {}", quote(output.name),
         given, quote(input.name), taken);
}

/// For one sequence that has `length` tokens before the run.
void add_paged_sizes(const Graph& graph, const States& states, int64_t length, Bindings& sizes) {
  const int table = states.unpaged_count();
  const Dim tokens = graph.type(states.output(graph, table).value).dim(0).substitute(sizes);
  const int64_t blocks = capacity_for(checked_add(length, std::max<int64_t>(tokens.constant().value_or(1), 0))) /
                         PagedAttention::kBlockTokens;
  Bindings paged;
  bind_symbols(graph.type(states.input(graph, table).value).shape, {1, PagedAttention::kFirstBlock + blocks}, paged);
  bind_symbols({graph.type(states.input(graph, table + 1).value).dim(0)}, {blocks}, paged);
  sizes.merge(paged);
}

}  // namespace

StateNames find_states(const Graph& graph, const StateNames& patterns) {
  StateNames names;
  std::map<std::string, std::string> feeders;  // By input.
  for (const auto& [from, to] : patterns) {
    const auto stars = std::count(from.begin(), from.end(), '*');
    if (stars > 1 || stars != std::count(to.begin(), to.end(), '*'))
      fail(Code::kInvalidArgument, "the state {}={} needs one * on each side, or none", quote(from), quote(to));
    bool has_matched = false;
    for (const Port& output : graph.outputs) {
      const std::optional<std::string> middle = match(from, output.name);
      if (!middle) continue;
      has_matched = true;
      const std::string name = stars == 0 ? to : std::string(to).replace(to.find('*'), 1, *middle);
      const auto input =
          std::find_if(graph.inputs.begin(), graph.inputs.end(), [&](const Port& port) { return port.name == name; });
      if (input == graph.inputs.end())
        fail(Code::kInvalidArgument, "output {} is to become input {}, but the inputs are {}", quote(output.name),
             quote(name), some_names(graph.inputs));
      require_fit(graph, output, *input);
      if (names.emplace(output.name, name).first->second != name)
        fail(Code::kInvalidArgument, "output {} is to become two inputs", quote(output.name));
      if (feeders.emplace(name, output.name).first->second != output.name)
        fail(Code::kInvalidArgument, "two outputs are to become input {}", quote(name));
    }
    if (!has_matched)
      fail(Code::kInvalidArgument, "no output matches the state {}; the outputs are {}", quote(from),
           some_names(graph.outputs));
  }
  return names;
}

int States::unpaged_count() const {
  return static_cast<int>(std::ranges::find(slots, StateSlot::Kind::kBlockTable, &StateSlot::kind) - slots.begin());
}

TensorType type_in_model(const Graph& graph, const States& states, int slot) {
  const StateSlot& form = states.slots[slot];
  Shape shape = graph.type(states.input(graph, slot).value).shape;
  if (form.is_pool()) return {form.dtype, {Dim::symbol("length"), shape[2], shape[3]}};
  if (form.kind == StateSlot::Kind::kCache) shape[0] = graph.type(states.input(graph, form.counter).value).dim(0);
  return {form.dtype, permute(shape, inverse_order(form.order))};
}

UndoLogs undo_logs(const Graph& graph, const States& states) {
  const int first = count_of(graph.outputs) - states.count();
  UndoLogs logs;
  for (int slot = 0; slot < states.count(); ++slot)
    if (states.slots[slot].kind == StateSlot::Kind::kUndoRows)
      logs[first + slot - 1] = {first + states.slots[slot].counter, first + slot};
  return logs;
}

int64_t capacity_for(int64_t length) {
  // A KV cache's capacity grows by at least this much, since each change costs about as much as ten tokens on a GPU.
  constexpr int64_t kLeastStep = 128;
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(length)) / 8);
  return round_up(std::max<int64_t>(length, 1), std::max(kLeastStep, eighth));
}

void add_state_sizes(const Graph& graph, const States& states, Bindings& sizes) {
  constexpr int64_t kUsualLength = 128;
  // A per-step size of another input, such as that of a mask, counts the old rows and the new.
  std::map<std::string, Interval> totals;
  for (const TensorType& type : graph.input_types())
    for (const Dim& dim : type.shape)
      if (const Atom* symbol = dim.as_symbol(); symbol != nullptr && states.per_step_symbols.contains(symbol->name))
        totals[symbol->name] = symbol->bounds;
  for (int slot = 0; slot < states.count(); ++slot)
    for (const Dim& dim : graph.type(states.input(graph, slot).value).shape)
      if (const Atom* symbol = dim.as_symbol()) totals.erase(symbol->name);
  std::optional<int64_t> total;
  for (const auto& [name, bounds] : totals)
    if (sizes.contains(name)) total = sizes.at(name);

  for (int slot = 0; slot < states.unpaged_count(); ++slot) {
    const Shape& taken = graph.type(states.input(graph, slot).value).shape;
    const Shape& given = graph.type(states.output(graph, slot).value).shape;
    for (size_t axis = 0; axis < taken.size(); ++axis) {
      const Atom* symbol = taken[axis].as_symbol();
      if (symbol == nullptr || (states.slots[slot].kind == StateSlot::Kind::kCache && axis == 0)) continue;
      if (states.per_step_symbols.contains(symbol->name)) {
        const int64_t usual_growth = states.slots[slot].kind == StateSlot::Kind::kCounter ? 1 : 0;
        const int64_t growth = (given[axis] - taken[axis]).substitute(sizes).constant().value_or(usual_growth);
        const int64_t usual = std::clamp(total.value_or(kUsualLength) - growth, symbol->bounds.min, symbol->bounds.max);
        total = total.value_or(sizes.emplace(symbol->name, usual).first->second + growth);
      } else {
        sizes.emplace(symbol->name, std::clamp<int64_t>(1, symbol->bounds.min, symbol->bounds.max));
      }
    }
  }
  for (const auto& [name, bounds] : totals)
    sizes.emplace(name, std::clamp(total.value_or(kUsualLength), bounds.min, bounds.max));
  for (int slot = 0; slot < states.count(); ++slot) {
    if (states.slots[slot].kind != StateSlot::Kind::kCache) continue;
    const Dim& rows = graph.type(states.output(graph, states.slots[slot].counter).value).dim(0);
    const int64_t most = rows.substitute(sizes).bounds().max;
    sizes.emplace(graph.type(states.input(graph, slot).value).dim(0).as_symbol()->name,
                  capacity_for(most < Interval::kHighest ? most : kUsualLength));
  }
  if (states.unpaged_count() < states.count()) add_paged_sizes(graph, states, kUsualLength, sizes);
}

}  // namespace temper
