// States: outputs that are the inputs of the next run.
//
// A KV cache that a model extends by concatenation is rewritten to grow in place. It is stored with the growing axis
// first and with spare capacity, and the new rows are scattered into it. Attention reads the whole capacity, under a
// mask. So only the few steps that make the mask and the rows' numbers depend on the length, and the others stay bound
// and recorded for as long as the capacity stays the same.
//
// A cache that a model scatters into is updated in place too. A failed run must change nothing, so the run first copies
// the rows that it will replace to an undo log.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace temper {

struct StateSlot {
  enum class Kind : std::uint8_t {
    kPlain,       ///< Is rewritten in full, and alternates between two buffers.
    kCache,       ///< Grows in place.
    kCounter,     ///< An empty tensor whose first size is the number of rows that its caches use.
    kInPlace,     ///< Keeps its shape and its buffer.
    kUndoPlaces,  ///< The output numbers the rows that a run replaces, with -1 for none. The input is empty.
    kUndoRows,    ///< The output is what those rows of the slot before this one held, flattened. The input is empty.
    // These are those of `paged_caches.h`, and come last.
    kBlockTable,
    kKeyPool,
    kValuePool,
  };
  Kind kind = Kind::kPlain;
  DType dtype = DType::kF32;  ///< In the model.
  Axes order;                 ///< Axis `i` of the graph's ports is axis `order[i]` of the model's.
  int counter = 0;            ///< An earlier slot: the counter of a cache, or the places of undo rows.

  bool is_pool() const { return kind == Kind::kKeyPool || kind == Kind::kValuePool; }
  /// Whether it is among `Engine::states`.
  bool is_public() const { return kind == Kind::kPlain || is_updated_in_place(); }
  bool is_updated_in_place() const { return kind == Kind::kCache || kind == Kind::kInPlace || is_pool(); }
  bool is_undo_log() const { return kind == Kind::kUndoPlaces || kind == Kind::kUndoRows; }
};

/// The last inputs of a graph, and its last outputs in the same order.
struct States {
  std::vector<StateSlot> slots;
  SymbolNames per_step_symbols;  ///< The sizes that grow from run to run.
  /// Of a merged decoder: the input, of one bool, that is false for a run which reads no state. Such a run must be
  /// given the states of a new sequence.
  std::optional<int> continue_input;

  int count() const { return count_of(slots); }
  /// How many come before the block table, if there is one.
  int unpaged_count() const;
  const Port& input(const Graph& graph, int slot) const { return *(graph.inputs.end() - count() + slot); }
  const Port& output(const Graph& graph, int slot) const { return *(graph.outputs.end() - count() + slot); }
};

/// As the model has it.
TensorType type_in_model(const Graph& graph, const States& states, int slot);

/// For each output that has an undo log, the outputs that make up the log.
using UndoLogs = std::map<int, std::vector<int>>;
UndoLogs undo_logs(const Graph& graph, const States& states);

/// From the names of outputs to those of inputs.
using StateNames = std::map<std::string, std::string>;

/// `patterns` are as in `BuildOptions::states`. Throws if one matches nothing, or the ports do not fit together.
StateNames find_states(const Graph& graph, const StateNames& patterns);

/// For a graph that is optimised already. It adds to the per-step symbols that `states` has.
Graph with_states(const Graph& graph, const StateNames& names, States& states);

/// The capacity, in rows, of a KV cache that holds `length` rows. It changes seldom, and wastes little.
int64_t capacity_for(int64_t length);

/// Adds the sizes of the states, for a run in the middle of a sequence that agrees with those that are given.
/// `sizes` has every symbol of the other inputs that is not a per-step symbol.
void add_state_sizes(const Graph& graph, const States& states, Bindings& sizes);

}  // namespace temper
