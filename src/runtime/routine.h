// A planned graph in the form that a session runs: where each value lives, and the kernels in order.
//
// Control operators, which run on the host, cut the steps into segments. All sizes in a segment are known when it
// starts, so it is laid out, and recorded, as a whole. A graph without such operators is one segment.
//
// A segment also ends between steps that mention a per-step symbol, such as a decoder's length, and steps that do not.
// And it ends between an undo log and the write that the log undoes, so that a failed run knows whether the log is
// whole.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "backends/device.h"
#include "passes/states.h"
#include "runtime/plugin_runner.h"

namespace temper {

struct Storage {
  enum class Kind : std::uint8_t {
    kInput,
    kConstant,
    kScratch,  ///< Lives within one segment, in the arena.
    kKept,     ///< Has memory of its own: an output, or a value that outlives its segment.
  };
  Kind kind = Kind::kScratch;
  Dim size_bytes;
  const Tensor* constant = nullptr;
  void* constant_address = nullptr;  ///< On the device. Null if only packed copies are used.
  // Where it is first written and last read. The steps count within the segment.
  int segment = -1;
  int first_step = 0;
  int last_step = 0;
};

/// Only a part of a concatenation has an offset.
struct Place {
  int storage = 0;
  Dim offset_bytes;
};

struct CompiledStep {
  const Node* node = nullptr;
  Problem problem;
  std::unique_ptr<Kernel> kernel;
  std::string tactic;
  std::string config;
};

struct Routine;

/// `ReadDim`, `If`, `Loop`, `PluginCall` or `RunCount`.
struct HostCall {
  const Node* node = nullptr;
  std::vector<std::unique_ptr<Routine>> callees;  ///< Then and else, or the body.
  SymbolNames defines;
  std::optional<ResolvedPlugin> plugin;
  std::unique_ptr<std::atomic<int64_t>> runs;  ///< Only for `RunCount`. All sessions count here.
};

struct Segment {
  std::vector<const ShapeCheck*> checks;  ///< Those that can first be decided when it starts.
  std::deque<CompiledStep> steps;
  std::vector<int> scratch;          ///< Storages.
  std::vector<int> kept;             ///< The storages of that kind which it writes first.
  std::vector<int> movable;          ///< The inputs and kept storages that it touches, whose addresses can change.
  std::vector<std::string> symbols;  ///< All that its checks and steps mention.
  std::optional<HostCall> then;
};

struct Routine {
  const Graph* graph = nullptr;
  std::vector<Storage> storages;
  std::vector<Place> places;  ///< By value.
  std::deque<Segment> segments;
  SymbolNames input_symbols;  ///< Those that take their values from the inputs, and not from the graphs around.
  /// For each output, the input that it may be written over, or -1: only earlier segments read the data of the
  /// scatter that makes it. The scatter may be in both branches of an `If`.
  std::vector<int> updated_inputs;
  /// What the scratch storages take at the largest sizes. The arena grows past that only as far as it must.
  Dim largest_arena_bytes;

  int storage_of(ValueId value) const { return places[value].storage; }
};

/// Works out the places and segments. The steps have no problems or kernels yet. `graph` must outlive the result.
std::unique_ptr<Routine> lay_out_routine(const Graph& graph, const SymbolNames& outer_symbols = {},
                                         const SymbolNames& per_step_symbols = {}, const UndoLogs& undo_logs = {});

/// Visits the routine, and then those that it calls.
template <class AnyRoutine, class Visit>
void for_each_routine(AnyRoutine& routine, const Visit& visit) {
  visit(routine);
  for (auto& segment : routine.segments)
    if (segment.then)
      for (auto& callee : segment.then->callees) for_each_routine<AnyRoutine>(*callee, visit);
}

}  // namespace temper
