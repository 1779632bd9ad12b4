#include "runtime/bound_segment.h"

#include <algorithm>
#include <map>
#include <utility>

#include "plan/choices.h"

namespace temper {
namespace {

// Enough for a caller that rotates among a few sets of buffers.
constexpr size_t kGraphCacheSize = 8;

bool has_work(const CompiledStep& step, const Bindings& bindings) {
  return std::any_of(step.problem.outputs.begin(), step.problem.outputs.end(),
                     [&](const TensorType& type) { return checked_product(evaluate(type.shape, bindings)) != 0; });
}

int64_t size_of(const Storage& storage, const Bindings& bindings) {
  const int64_t size = storage.size_bytes.evaluate(bindings);
  if (size < 0) fail(Code::kInvalidArgument, "these input sizes give a tensor a negative size");
  return size;
}

/// Which buffer was last at each address of the arena.
class Occupancy {
 public:
  /// Returns those that `buffer` displaces.
  std::vector<int> move_in(int buffer, int64_t start, int64_t end) {
    std::vector<int> displaced;
    if (start == end) return displaced;
    const int beyond = std::prev(starts_.upper_bound(end))->second;
    auto stretch = std::prev(starts_.upper_bound(start));
    while (stretch != starts_.end() && stretch->first < end) {
      if (stretch->second != kNone) displaced.push_back(stretch->second);
      stretch = stretch->first >= start ? starts_.erase(stretch) : std::next(stretch);
    }
    starts_[start] = buffer;
    starts_[end] = beyond;
    return displaced;
  }

 private:
  static constexpr int kNone = -1;
  std::map<int64_t, int> starts_ = {{0, kNone}};
};

}  // namespace

BoundSegment::BoundSegment(const Routine& routine, const Segment& segment, const Bindings& bindings)
    : routine_(&routine), segment_(&segment), current_(segment.movable.size() + 1) {
  for (const ShapeCheck* check : segment.checks) check->enforce(bindings);
  for (const std::string& name : segment.symbols) symbol_values_.push_back(Dim::symbol(name).evaluate(bindings));
  for (const int index : segment.kept) kept_bytes_.push_back(size_of(routine.storages[index], bindings));
  for (const int index : segment.scratch) {
    const Storage& storage = routine.storages[index];
    lifetimes_.push_back({size_of(storage, bindings), storage.first_step, storage.last_step});
  }
  for (int i = 0; i < count_of(segment.steps); ++i) {
    const CompiledStep& step = segment.steps[i];
    if (!has_work(step, bindings)) continue;
    launches_.push_back(
        {i, at_place([&] { return place_of(*step.node); }, [&] { return step.kernel->bind(bindings); })});
    lifetimes_.push_back({launches_.back().launch->workspace_bytes(), i, i});
  }
  arena_ = lay_out_arena(lifetimes_);
  place_operands(bindings);
  find_dependencies();

  for (BoundStep& bound : launches_) {
    const Node& node = *segment.steps[bound.step].node;
    const std::span<void* const> all = bound.resolved;
    calls_.push_back({bound.launch.get(),
                      {all.first(node.inputs.size()), all.subspan(node.inputs.size(), node.outputs.size())},
                      bound.after});
  }
  graph_cache_.reserve(kGraphCacheSize);
}

void BoundSegment::place_operands(const Bindings& bindings) {
  const std::vector<int>& scratch = segment_->scratch;
  const auto address_of = [&](ValueId value) -> Address {
    const Place& place = routine_->places[value];
    const int64_t offset = place.offset_bytes.evaluate(bindings);
    if (routine_->storages[place.storage].kind != Storage::Kind::kScratch) return {place.storage, offset};
    return {
        kInArena,
        offset +
            arena_.offsets_bytes[std::lower_bound(scratch.begin(), scratch.end(), place.storage) - scratch.begin()]};
  };
  for (size_t i = 0; i < launches_.size(); ++i) {
    BoundStep& bound = launches_[i];
    const CompiledStep& step = segment_->steps[bound.step];
    for (int input = 0; input < count_of(step.node->inputs); ++input)
      bound.operands.push_back(step.kernel->reads_input(input) ? address_of(step.node->inputs[input]) : Address{});
    for (const ValueId output : step.node->outputs) bound.operands.push_back(address_of(output));
    bound.operands.push_back({kInArena, arena_.offsets_bytes[scratch.size() + i]});
    bound.resolved.resize(bound.operands.size());
  }
}

// A call comes after those that wrote what it reads, and after those that used the memory that it writes.
void BoundSegment::find_dependencies() {
  const std::vector<int>& scratch = segment_->scratch;
  std::map<int, std::vector<int>> writers;  // By storage.
  struct Tenancy {
    bool has_begun = false;
    std::vector<int> users;
    std::vector<int> earlier_users;
  };
  std::vector<Tenancy> tenancies(lifetimes_.size());
  Occupancy occupancy;

  for (int call = 0; call < count_of(launches_); ++call) {
    std::vector<int>& after = launches_[call].after;
    const auto use = [&](int buffer, bool is_write) {
      Tenancy& tenancy = tenancies[buffer];
      if (!std::exchange(tenancy.has_begun, true)) {
        const int64_t start = arena_.offsets_bytes[buffer];
        for (const int earlier : occupancy.move_in(buffer, start, start + lifetimes_[buffer].size_bytes))
          tenancy.earlier_users.insert(tenancy.earlier_users.end(), tenancies[earlier].users.begin(),
                                       tenancies[earlier].users.end());
      }
      if (is_write) after.insert(after.end(), tenancy.earlier_users.begin(), tenancy.earlier_users.end());
      tenancy.users.push_back(call);
    };
    const auto use_storage = [&](int storage, bool is_write) {
      const auto found = std::lower_bound(scratch.begin(), scratch.end(), storage);
      if (found != scratch.end() && *found == storage) use(static_cast<int>(found - scratch.begin()), is_write);
    };

    const Node& node = *segment_->steps[launches_[call].step].node;
    for (const ValueId input : node.inputs) {
      const std::vector<int>& producers = writers[routine_->storage_of(input)];
      after.insert(after.end(), producers.begin(), producers.end());
      use_storage(routine_->storage_of(input), false);
    }
    for (const ValueId output : node.outputs) {
      writers[routine_->storage_of(output)].push_back(call);
      use_storage(routine_->storage_of(output), true);
    }
    use(count_of(scratch) + call, true);
    std::sort(after.begin(), after.end());
    after.erase(std::unique(after.begin(), after.end()), after.end());
  }
}

void BoundSegment::report_to(const Faults& faults) {
  for (size_t call = 0; call < calls_.size(); ++call) calls_[call].arguments.status = faults.status_of(step_of(call));
}

bool BoundSegment::is_for(const Bindings& bindings) const {
  for (size_t i = 0; i < symbol_values_.size(); ++i)
    if (bindings.at(segment_->symbols[i]) != symbol_values_[i]) return false;
  return true;
}

void BoundSegment::resolve(std::span<void* const> addresses) {
  if (resolved_for_ == current_) return;
  resolved_for_ = current_;
  void* const arena = current_.back();
  for (size_t i = 0; i < launches_.size(); ++i) {
    BoundStep& bound = launches_[i];
    for (size_t k = 0; k < bound.operands.size(); ++k) {
      const auto [storage, offset] = bound.operands[k];
      void* const base = storage == kNowhere ? nullptr : storage == kInArena ? arena : addresses[storage];
      bound.resolved[k] = base == nullptr ? nullptr : static_cast<char*>(base) + offset;
    }
    calls_[i].arguments.workspace = bound.resolved.back();
  }
}

bool BoundSegment::run(Stream& stream, std::span<void* const> addresses, void* arena) {
  if (calls_.empty()) return false;
  for (size_t i = 0; i < segment_->movable.size(); ++i) current_[i] = addresses[segment_->movable[i]];
  current_.back() = arena;

  auto seen = std::find_if(graph_cache_.begin(), graph_cache_.end(),
                           [&](const GraphCacheEntry& entry) { return entry.addresses == current_; });
  const bool is_new = seen == graph_cache_.end();
  const bool evicts = is_new && graph_cache_.size() == kGraphCacheSize;
  if (is_new) {
    if (!evicts) graph_cache_.emplace_back();
    seen = graph_cache_.end() - 1;
    seen->recording.reset();
    seen->has_tried_recording = false;
    seen->addresses = current_;
  }
  std::rotate(graph_cache_.begin(), seen, seen + 1);

  GraphCacheEntry& entry = graph_cache_.front();
  if (!entry.recording) resolve(addresses);
  if (!is_new && !std::exchange(entry.has_tried_recording, true)) entry.recording = stream.record(calls_);
  if (entry.recording) {
    entry.recording->replay(stream);
  } else {
    stream.run(calls_);
  }
  return evicts;
}

}  // namespace temper
