#include "runtime/profiles.h"

#include <algorithm>

#include "plan/typical_sizes.h"
#include "runtime/footprint.h"
#include "support/boundary.h"

namespace temper {
namespace {

struct Misfit {
  const Port* input;
  const Atom* symbol;
  int64_t size;
  Range range;
};

/// A shape of the wrong rank is let through, because the session reports that with a better message.
std::optional<Misfit> find_misfit(const Graph& graph, const SymbolRanges& profile,
                                  std::span<const Ints* const> shapes) {
  for (size_t index = 0; index < shapes.size() && !profile.empty(); ++index) {
    const Shape& declared = graph.type(graph.inputs[index].value).shape;
    if (declared.size() != shapes[index]->size()) continue;
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const Atom* symbol = declared[axis].as_symbol();
      const auto found = symbol != nullptr ? profile.find(symbol->name) : profile.end();
      const int64_t size = (*shapes[index])[axis];
      if (found != profile.end() && (size < found->second.min || size > found->second.max))
        return Misfit{&graph.inputs[index], symbol, size, found->second};
    }
  }
  return std::nullopt;
}

bool bounds_all_inputs(const SymbolRanges& profile, const LoadedEngine& engine) {
  const Graph& graph = engine.outline();
  bool is_bounded = true;
  for (const Port& input : std::span(graph.inputs).first(engine.inputs.size()))
    for (const Dim& size : graph.type(input.value).shape)
      size.for_each_symbol([&](const Atom& symbol) { is_bounded &= profile.contains(symbol.name); });
  return is_bounded;
}

}  // namespace

int choose_profile(const HeldEngine& engine, std::span<const Ints* const> input_shapes) {
  const std::vector<SymbolRanges>& profiles = engine.interface().profiles;
  for (int index = 0; index < count_of(profiles); ++index)
    if (!find_misfit(engine.outline(), profiles[index], input_shapes)) return index;

  std::vector<std::string> reasons;
  for (const SymbolRanges& profile : profiles) {
    const Misfit misfit = find_misfit(engine.outline(), profile, input_shapes).value();
    reasons.push_back(text("input {} has {} = {}, but {} was built for {} to {}", quote(misfit.input->name),
                           printable(misfit.symbol->name), misfit.size,
                           profiles.size() == 1 ? "the engine" : text("profile {}", reasons.size()), misfit.range.min,
                           misfit.range.max));
  }
  fail(Code::kInvalidArgument, "{}\nnote: build the model again with a wider range", join(reasons, "; "));
}

Bindings sizes_in_profile(const Graph& graph, const Interface& interface, int profile, int64_t Range::* point) {
  Bindings sizes;
  for (const auto& [symbol, range] : interface.profiles[profile]) sizes[symbol] = range.*point;
  const States& states = interface.states;
  if (states.count() == 0) return sizes;
  const Bindings guessed = complete_typical_sizes(graph, sizes);
  for (const Port& input : std::span(graph.inputs).first(graph.inputs.size() - states.count()))
    for (const Dim& size : graph.type(input.value).shape)
      if (const Atom* symbol = size.as_symbol(); symbol != nullptr && !states.per_step_symbols.contains(symbol->name))
        sizes.emplace(symbol->name, guessed.at(symbol->name));
  add_state_sizes(graph, states, sizes);
  return sizes;
}

std::optional<int64_t> arena_bytes_for_all_inputs(const LoadedEngine& engine) {
  int64_t largest = 0;
  for (int profile = 0; profile < count_of(engine.executables); ++profile) {
    if (!bounds_all_inputs(engine.interface().profiles[profile], engine)) return std::nullopt;
    for (int64_t Range::* point : {&Range::min, &Range::opt, &Range::max}) {
      const Bindings sizes = sizes_in_profile(engine.outline(), engine.interface(), profile, point);
      largest = std::max(largest, loaded_arena_bytes(*engine.executables[profile], sizes));
    }
  }
  return largest;
}

}  // namespace temper
