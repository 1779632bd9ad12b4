// States: outputs that are the inputs of the next run.
//
// A KV cache that a model extends by concatenation is rewritten to grow in place. It is stored with the growing axis
// first and with spare capacity, and the new rows are scattered into it. Attention reads the whole capacity, under a
// mask. So only the few steps that make the mask and the rows' numbers depend on the length, and the others stay bound
// and recorded for as long as the capacity stays the same.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace temper {

struct StateSlot {
  /// A counter is not a state of the model. It is an empty tensor whose first size is the number of rows that its
  /// caches use. The block table and the pools are those of `paged_caches.h`, and come last.
  enum class Kind : std::uint8_t { kPlain, kCache, kCounter, kBlockTable, kKeyPool, kValuePool };
  Kind kind = Kind::kPlain;
  DType dtype = DType::kF32;  ///< In the model.
  Axes order;                 ///< Axis `i` of the graph's ports is axis `order[i]` of the model's.
  int counter = 0;            ///< Of a cache: an earlier slot.

  bool is_pool() const { return kind == Kind::kKeyPool || kind == Kind::kValuePool; }
  /// Whether it is among `Engine::states`.
  bool is_public() const { return kind != Kind::kCounter && kind != Kind::kBlockTable; }
};

/// The last inputs of a graph, and its last outputs in the same order.
struct States {
  std::vector<StateSlot> slots;
  SymbolNames per_step_symbols;  ///< The sizes that grow from run to run.

  int count() const { return count_of(slots); }
  /// How many come before the block table, if there is one.
  int unpaged_count() const;
  const Port& input(const Graph& graph, int slot) const { return *(graph.inputs.end() - count() + slot); }
  const Port& output(const Graph& graph, int slot) const { return *(graph.outputs.end() - count() + slot); }
};

/// As the model has it.
TensorType type_in_model(const Graph& graph, const States& states, int slot);

/// From the names of outputs to those of inputs.
using StateNames = std::map<std::string, std::string>;

/// `patterns` are as in `BuildOptions::states`. Throws if one matches nothing, or the ports do not fit together.
StateNames find_states(const Graph& graph, const StateNames& patterns);

/// For a graph that is optimised already.
Graph with_states(const Graph& graph, const StateNames& names, States& states);

/// The capacity, in rows, of a KV cache that holds `length` rows. It changes seldom, and wastes little.
int64_t capacity_for(int64_t length);

/// Adds the sizes of the states, for a run in the middle of a sequence that agrees with those that are given.
/// `sizes` has every symbol of the other inputs that is not a per-step symbol.
void add_state_sizes(const Graph& graph, const States& states, Bindings& sizes);

}  // namespace temper
