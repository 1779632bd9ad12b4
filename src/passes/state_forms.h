// Recognising how a graph makes the next value of a state from the last.
#pragma once

#include <set>

#include "passes/states.h"

namespace temper {

struct StateForm {
  const Port* input = nullptr;
  const Port* output = nullptr;
  /// `kCache` if it grows, `kInPlace` if it is scattered into or only read, and else `kPlain`.
  StateSlot::Kind kind = StateSlot::Kind::kPlain;
  /// What lengthens a cache: a concatenation with new rows, or padding with zeros.
  const Node* extension = nullptr;
  const Node* scatter = nullptr;
  TensorType type;  ///< Of the old value, as those nodes take it.
  Axes order;       ///< Of that type's axes, among the model's.
  int growing_axis = 0;
};

struct FormLimits {
  std::set<std::string> plain_inputs;
  bool allows_undo_logs = true;
};

/// In the order of the graph's inputs. The results point into `graph`.
std::vector<StateForm> find_state_forms(const Graph& graph, const StateNames& names, const FormLimits& limits = {});

bool is_float_cast(const Graph& graph, const Node& node);
/// The axes whose size is not 1.
Axes long_axes(const Shape& shape);

}  // namespace temper
