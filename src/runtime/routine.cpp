#include "runtime/routine.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/ops/paged_attention.h"
#include "ir/ops/partial_concat.h"
#include "ir/ops/plugin_call.h"
#include "ir/ops/run_count.h"
#include "plan/memory_plan.h"

namespace temper {
namespace {

using Kind = Storage::Kind;

void sort_unique(std::vector<int>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

/// Where no size can change, the arena never grows, and any figure will do.
int64_t largest_arena_bytes(const Routine& routine) {
  constexpr int64_t kBeyondAnyMemory = int64_t{1} << 44;
  if (std::ranges::all_of(routine.storages, [](const Storage& each) { return each.size_bytes.is_constant(); }))
    return 0;
  int64_t largest = 0;
  for (const Segment& segment : routine.segments) {
    std::vector<Lifetime> buffers;
    for (const int index : segment.scratch) {
      const Storage& storage = routine.storages[index];
      buffers.push_back({std::max<int64_t>(storage.size_bytes.bounds().max, 0), storage.first_step, storage.last_step});
      if (buffers.back().size_bytes > kBeyondAnyMemory) return Interval::kHighest;
    }
    largest = std::max(largest, lay_out_arena(buffers).size_bytes);
  }
  return largest;
}

/// The outputs of a step that its kernel can write over an input, each with that input.
std::vector<std::pair<int, int>> in_place_operands(const Node& node) {
  const auto* step = node.op.as<Step>();
  if (step == nullptr || step->body->nodes.empty()) return {};
  const Op& last = step->body->nodes.back().op;
  if (last.is<PagedAttention>()) return {{1, PagedAttention::kKeyPool}, {2, PagedAttention::kValuePool}};
  if (last.is<Scatter>() && step->body->nodes.size() == 1) return {{0, 0}};
  return {};
}

/// The results of an `If` that both branches can write over an operand, each with that operand.
std::vector<std::pair<int, int>> in_place_operands(const HostCall& call) {
  std::vector<std::pair<int, int>> pairs;
  for (int result = 0; call.node->op.is<If>() && result < count_of(call.node->outputs); ++result) {
    const int input = call.callees[0]->updated_inputs[result];
    if (input >= 0 && input == call.callees[1]->updated_inputs[result]) pairs.emplace_back(result, input + 1);
  }
  return pairs;
}

/// The value that an output of the graph is, or is a reshape of.
ValueId written_as(const Graph& graph, int output) {
  ValueId value = graph.outputs[output].value;
  while (graph.producer(value) != nullptr && graph.producer(value)->op.is<Reshape>())
    value = graph.producer(value)->inputs[0];
  return value;
}

class RoutineBuilder {
 public:
  RoutineBuilder(const Graph& graph, SymbolNames outer_symbols, const SymbolNames& per_step_symbols,
                 const UndoLogs& undo_logs)
      : graph_(graph), known_(std::move(outer_symbols)), per_step_symbols_(per_step_symbols) {
    for (const auto& [output, log] : undo_logs)
      for (const int part : log) undo_logs_[written_as(graph, output)].push_back(written_as(graph, part));
  }

  std::unique_ptr<Routine> build() {
    routine_->graph = &graph_;
    routine_->places.resize(graph_.values.size(), {kUnplaced});
    for (const Port& input : graph_.inputs) {
      place_alone(input.value, Kind::kInput);
      for (const Dim& dim : graph_.type(input.value).shape)
        if (const Atom* symbol = dim.as_symbol(); symbol != nullptr && known_.insert(symbol->name).second)
          routine_->input_symbols.insert(symbol->name);
    }
    place_concatenations();
    for (const ShapeCheck& check : graph_.checks) undecided_.push_back(&check);

    start_segment();
    for (const Node& node : graph_.nodes) add(node);
    place_outputs();
    find_updated_inputs();
    share_kept_storages();
    finish_segments();
    routine_->largest_arena_bytes = largest_arena_bytes(*routine_);
    return std::move(routine_);
  }

 private:
  static constexpr int kUnplaced = -1;

  Storage& storage(ValueId value) { return routine_->storages[routine_->storage_of(value)]; }
  Segment& segment() { return routine_->segments.back(); }

  Storage& place_alone(ValueId value, Kind kind) {
    routine_->places[value] = {count_of(routine_->storages)};
    return routine_->storages.emplace_back(Storage{kind, size_bytes(graph_.type(value))});
  }

  /// The parts are written where the whole will be. Backwards, so that the whole is placed before its parts.
  void place_concatenations() {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      const auto* concat = node->op.as<Concat>();
      const bool is_placed = !node->outputs.empty() && routine_->storage_of(node->outputs[0]) != kUnplaced;
      if (node->op.is<Reshape>() && is_placed) routine_->places[node->inputs[0]] = routine_->places[node->outputs[0]];
      if (concat == nullptr) continue;
      if (!is_placed) place_alone(node->outputs[0], Kind::kScratch);
      const TensorType& whole = graph_.type(node->outputs[0]);
      const Dim stride_bytes = dense_strides(whole.shape)[concat->axis] * dtype_size_bytes(whole.dtype);
      Place next = routine_->places[node->outputs[0]];
      for (const ValueId part : node->inputs) {
        routine_->places[part] = next;
        next.offset_bytes += graph_.type(part).dim(concat->axis) * stride_bytes;
      }
    }
  }

  void start_segment() {
    routine_->segments.emplace_back();
    symbols_.emplace_back();
    std::erase_if(undecided_, [&](const ShapeCheck* check) {
      SymbolNames names;
      add_symbols(check->must_be_zero, names);
      if (!std::includes(known_.begin(), known_.end(), names.begin(), names.end())) return false;
      segment().checks.push_back(check);
      symbols_.back().merge(names);
      return true;
    });
  }

  void add(const Node& node) {
    if (const auto* constant = node.op.as<Constant>()) {
      place_alone(node.outputs[0], Kind::kConstant).constant = &constant->value;
    } else if (node.op.is<Reshape>()) {
      routine_->places[node.outputs[0]] = routine_->places[node.inputs[0]];
    } else if (const auto* partial = node.op.as<PartialConcat>()) {
      Place& whole = routine_->places[node.outputs[0]] = routine_->places[node.inputs[0]];
      whole.offset_bytes += -partial->start * dtype_size_bytes(graph_.type(node.outputs[0]).dtype);
    } else if (node.op.is<Step>()) {
      add_step(node);
    } else if (node.op.is<ReadDim>() || node.op.is<If>() || node.op.is<Loop>() || node.op.is<PluginCall>() ||
               node.op.is<RunCount>()) {
      add_host_call(node);
    } else if (!node.op.is<Concat>()) {
      fail(Code::kDamagedEngine, "a plan cannot hold the operator {}", node.op.name());
    }
  }

  bool has_per_step_symbol(const SymbolNames& names) const {
    return std::any_of(per_step_symbols_.begin(), per_step_symbols_.end(),
                       [&](const std::string& name) { return names.contains(name); });
  }

  SymbolNames symbols_of_step(const Node& node) {
    SymbolNames names = mentioned_symbols(graph_, node);
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        add_symbols(storage(value).size_bytes, names);
        add_symbols(routine_->places[value].offset_bytes, names);
      }
    }
    return names;
  }

  bool is_used_in_this_segment(ValueId value) const {
    const auto last = last_segments_.find(routine_->storage_of(value));
    return last != last_segments_.end() && last->second == count_of(routine_->segments) - 1;
  }

  /// The values that must be complete before the node may write in place.
  std::span<const ValueId> undo_log_of(const Node& node) const {
    const auto log = node.outputs.empty() ? undo_logs_.end() : undo_logs_.find(node.outputs[0]);
    return log != undo_logs_.end() ? log->second : std::span<const ValueId>();
  }

  bool is_written(ValueId value) const { return last_segments_.contains(routine_->storage_of(value)); }

  /// Comes before the node's own reads are noted. `pairs` are its outputs that may replace one of its inputs.
  void note_overwrites(const Node& node, const std::vector<std::pair<int, int>>& pairs) {
    const auto storage_of = [&](ValueId value) { return routine_->storage_of(value); };
    for (const ValueId input : node.inputs)
      if (storage(input).kind == Kind::kInput)
        std::erase_if(overwritten_, [&](const auto& entry) { return entry.second == storage_of(input); });
    if (!std::ranges::all_of(undo_log_of(node), [&](ValueId part) { return is_written(part); })) return;
    for (const auto& [output, input] : pairs) {
      if (output >= count_of(node.outputs) || input >= count_of(node.inputs)) continue;
      const ValueId data = node.inputs[input];
      // The inputs have the first storages.
      if (storage(data).kind == Kind::kInput && !is_used_in_this_segment(data) &&
          std::ranges::count(node.inputs, storage_of(data), storage_of) == 1 &&
          storage(node.outputs[output]).size_bytes == storage(data).size_bytes)
        overwritten_[storage_of(node.outputs[output])] = storage_of(data);
    }
  }

  bool has_open_undo_log(const Node& node) {
    const auto is_open = [&](ValueId part) {
      return is_written(part) && storage(part).segment == count_of(routine_->segments) - 1;
    };
    return std::ranges::any_of(undo_log_of(node), is_open);
  }

  void add_step(const Node& node) {
    for (const ValueId output : node.outputs)
      if (routine_->storage_of(output) == kUnplaced) place_alone(output, Kind::kScratch);
    SymbolNames symbols = symbols_of_step(node);
    const bool has_begun = !segment().steps.empty() || has_per_step_symbol(symbols_.back());
    if ((has_begun && has_per_step_symbol(symbols) != has_per_step_symbol(symbols_.back())) || has_open_undo_log(node))
      start_segment();
    note_overwrites(node, in_place_operands(node));

    const int index = count_of(segment().steps);
    const int segment_index = count_of(routine_->segments) - 1;
    const auto touch = [&](ValueId value) {
      Storage& used = storage(value);
      if (used.kind == Kind::kScratch && used.segment < 0)
        std::tie(used.segment, used.first_step) = std::pair(segment_index, index);
      if (used.kind == Kind::kScratch && used.segment != segment_index) used.kind = Kind::kKept;
      used.last_step = index;
      last_segments_[routine_->storage_of(value)] = segment_index;
      segment().movable.push_back(routine_->storage_of(value));
    };
    std::for_each(node.inputs.begin(), node.inputs.end(), touch);
    std::for_each(node.outputs.begin(), node.outputs.end(), touch);
    symbols_.back().merge(symbols);
    segment().steps.emplace_back().node = &node;
  }

  void keep(ValueId value) {
    if (storage(value).kind == Kind::kScratch) storage(value).kind = Kind::kKept;
  }

  void add_host_call(const Node& node) {
    HostCall& call = segment().then.emplace(HostCall{&node});
    if (node.op.is<RunCount>()) call.runs = std::make_unique<std::atomic<int64_t>>(0);
    node.op.read_fields([&](std::string_view, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field))
        call.callees.push_back(lay_out_routine(***subgraph, known_, per_step_symbols_));
    });
    for (const ValueId output : node.outputs) place_alone(output, Kind::kKept);
    note_overwrites(node, in_place_operands(call));
    for (const ValueId input : node.inputs) {
      keep(input);
      last_segments_[routine_->storage_of(input)] = count_of(routine_->segments) - 1;
    }
    for (const std::string& name : bound_symbols(graph_, node))
      if (known_.insert(name).second) call.defines.insert(name);
    start_segment();
  }

  void place_outputs() {
    std::set<int> taken;
    for (const Port& output : graph_.outputs) {
      keep(output.value);
      last_segments_.erase(routine_->storage_of(output.value));
      if (storage(output.value).kind != Kind::kKept || !taken.insert(routine_->storage_of(output.value)).second)
        fail(Code::kDamagedEngine, "the plan does not write output {}", quote(output.name));
    }
  }

  void find_updated_inputs() {
    for (const Port& output : graph_.outputs) {
      const auto input = overwritten_.find(routine_->storage_of(output.value));
      routine_->updated_inputs.push_back(input != overwritten_.end() ? input->second : -1);
    }
  }

  /// A value that outlives its segment takes over the storage of one of the same size that no later segment uses.
  /// Layers repeat, so a network that alternates between two kinds of segment then needs the memory of one layer.
  void share_kept_storages() {
    std::vector<Storage>& storages = routine_->storages;
    std::multimap<int, int> by_first_segment;
    for (const auto& [index, last] : last_segments_)
      if (storages[index].kind == Kind::kKept && storages[index].segment >= 0)
        by_first_segment.emplace(storages[index].segment, index);

    const auto is_before = [](const Dim& a, const Dim& b) { return std::is_lt(a.compare_form(b)); };
    std::map<Dim, std::multimap<int, int>, decltype(is_before)> owners;  // By size, and then by their last segment.
    std::vector<int> owner_of(storages.size());
    std::iota(owner_of.begin(), owner_of.end(), 0);
    for (const auto& [first, index] : by_first_segment) {
      std::multimap<int, int>& alike = owners[storages[index].size_bytes];
      if (!alike.empty() && alike.begin()->first < first) {
        owner_of[index] = alike.extract(alike.begin()).mapped();
        storages[index] = {};
      }
      alike.emplace(last_segments_.at(index), owner_of[index]);
    }
    for (Place& place : routine_->places)
      if (place.storage != kUnplaced) place.storage = owner_of[place.storage];
    for (Segment& each : routine_->segments)
      for (int& index : each.movable) index = owner_of[index];
  }

  void finish_segments() {
    for (int i = 0; i < count_of(routine_->storages); ++i) {
      const Storage& used = routine_->storages[i];
      if (used.segment < 0) continue;
      Segment& owner = routine_->segments[used.segment];
      (used.kind == Kind::kScratch ? owner.scratch : owner.kept).push_back(i);
    }
    for (size_t i = 0; i < symbols_.size(); ++i) {
      Segment& each = routine_->segments[i];
      each.symbols.assign(symbols_[i].begin(), symbols_[i].end());
      sort_unique(each.movable);
      std::erase_if(each.movable, [&](int index) {
        const Kind kind = routine_->storages[index].kind;
        return kind == Kind::kScratch || kind == Kind::kConstant;
      });
    }
  }

  const Graph& graph_;
  SymbolNames known_;
  const SymbolNames& per_step_symbols_;
  std::unique_ptr<Routine> routine_ = std::make_unique<Routine>();
  std::vector<const ShapeCheck*> undecided_;
  std::vector<SymbolNames> symbols_;  // By segment.
  std::map<int, int> last_segments_;  // By storage, for those that are used and are no output.
  std::map<int, int> overwritten_;    // From the storage of a result to the input that it may replace.
  std::map<ValueId, std::vector<ValueId>> undo_logs_;
};

}  // namespace

std::unique_ptr<Routine> lay_out_routine(const Graph& graph, const SymbolNames& outer_symbols,
                                         const SymbolNames& per_step_symbols, const UndoLogs& undo_logs) {
  return RoutineBuilder(graph, outer_symbols, per_step_symbols, undo_logs).build();
}

}  // namespace temper
