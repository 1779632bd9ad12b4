// Plugins end segments, as control operators do. Those that may be recorded join them up again, into one recording.
#include <algorithm>
#include <deque>
#include <numeric>

#include "plan/choices.h"
#include "runtime/frame.h"

namespace temper {
namespace {

// As for one segment: enough for a caller that rotates among a few sets of buffers.
constexpr size_t kJoinedRunsKept = 8;

/// The calls of several segments, with a plugin between each two.
class JoinedCalls {
 public:
  void add_segment(std::span<const Call> calls) {
    const int start = count_of(calls_);
    for (const Call& call : calls) {
      std::vector<int>& after = afters_.emplace_back();
      for (const int earlier : call.after) after.push_back(start + earlier);
      if (!plugins_.empty()) after.push_back(last_plugin_);
      calls_.push_back({call.launch, call.arguments, after});
    }
  }

  /// Each segment has the arena to itself, so all that came before a plugin ends before anything after it starts.
  void add_plugin(std::function<void()> enqueue) {
    std::vector<int>& after = afters_.emplace_back(count_of(calls_) - last_plugin_);
    std::iota(after.begin(), after.end(), last_plugin_);
    last_plugin_ = count_of(calls_);
    calls_.push_back({&plugins_.emplace_back(std::move(enqueue)), {}, after});
  }

  std::span<const Call> calls() const { return calls_; }

 private:
  class PluginLaunch final : public Launch {
   public:
    explicit PluginLaunch(std::function<void()> enqueue) : enqueue_(std::move(enqueue)) {}
    void run(const Arguments& /*arguments*/, Stream& /*stream*/) override { enqueue_(); }

   private:
    std::function<void()> enqueue_;
  };

  std::vector<Call> calls_;
  std::deque<std::vector<int>> afters_;
  std::deque<PluginLaunch> plugins_;
  int last_plugin_ = 0;
};

}  // namespace

void Frame::call_plugin(const HostCall& call) {
  const Node& node = *call.node;
  std::unique_ptr<PluginRunner>& runner = plugins_[&call];
  if (!runner) {
    runner = std::make_unique<PluginRunner>(*routine_->graph, node, *call.plugin, machine_->device,
                                            call.defines.empty() ? OutputSizes::kKnown : OutputSizes::kFromData);
  }
  const auto place = [&](int index, const Ints& shape, int64_t size_bytes) {
    accept_shape(routine_->graph->type(node.outputs[index]).shape, shape, call.defines, "an output");
    return reserve(routine_->storage_of(node.outputs[index]), size_bytes);
  };
  runner->run([&](ValueId value) { return address(value); }, place, machine_->bindings, *machine_->stream);
}

size_t Frame::last_joined_to(size_t first) const {
  if (plugins_.empty() || machine_->observe) return first;
  size_t last = first;
  for (; routine_->segments[last].then; ++last) {
    const auto runner = plugins_.find(&*routine_->segments[last].then);
    if (runner == plugins_.end() || !runner->second->may_be_recorded(machine_->bindings)) break;
  }
  return last;
}

void* Frame::prepare_joined(size_t first, size_t last) {
  joined_key_.clear();
  const auto note = [&](const void* pointer) { joined_key_.push_back(reinterpret_cast<std::uintptr_t>(pointer)); };
  int64_t arena_bytes = 0;
  for (size_t i = first; i <= last; ++i) {
    const BoundSegment& bound = bind(i);
    reserve_kept(i, bound);
    arena_bytes = std::max(arena_bytes, bound.arena().size_bytes);
    note(&bound);
    for (const int storage : routine_->segments[i].movable) note(addresses_[storage]);
    if (i == last) break;

    const HostCall& call = *routine_->segments[i].then;
    const PluginRunner& runner = *plugins_.at(&call);
    joined_key_.push_back(runner.shape_changes());
    for (const ValueId input : call.node->inputs) note(address(input));
    for (int k = 0; k < count_of(call.node->outputs); ++k)
      note(reserve(routine_->storage_of(call.node->outputs[k]), runner.output_bytes(k)));
  }
  void* const arena = at_place([] { return "the activations"; }, [&] { return reserve_arena(arena_bytes); });
  note(arena);
  return arena;
}

void Frame::run_joined(size_t first, size_t last) {
  void* const arena = prepare_joined(first, last);
  std::vector<JoinedRun>& recent = joined_runs_[first];
  auto seen = std::ranges::find(recent, joined_key_, &JoinedRun::key);
  const bool is_new = seen == recent.end();
  if (is_new) {
    if (recent.size() == kJoinedRunsKept) recent.pop_back();
    seen = recent.insert(recent.end(), {last, joined_key_});
  }
  std::rotate(recent.begin(), seen, seen + 1);

  JoinedRun& joined = recent.front();
  if (joined.recording) {
    joined.recording->replay(*machine_->stream);
    finished_segments_ = static_cast<int>(last) + 1;
    return;
  }
  JoinedCalls calls;
  const bool is_due = !is_new && !std::exchange(joined.has_tried_recording, true);
  for (size_t i = first; i <= last; ++i) {
    BoundSegment& bound = bind(i);
    was_evicting_ |= bound.run(*machine_->stream, addresses_, arena);
    ++finished_segments_;
    if (is_due) {
      bound.resolve(addresses_);
      calls.add_segment(bound.calls());
    }
    if (i == last) break;

    const auto enqueue = [this, &call = *routine_->segments[i].then] {
      at_place([&] { return place_of(*call.node); }, [&] { call_plugin(call); });
    };
    enqueue();
    if (is_due) calls.add_plugin(enqueue);
  }
  if (is_due) joined.recording = machine_->stream->record(calls.calls());
}

void Frame::forget_joined_runs(size_t segment) {
  for (auto& [first, recent] : joined_runs_)
    if (first <= segment) std::erase_if(recent, [&](const JoinedRun& joined) { return segment <= joined.last; });
}

}  // namespace temper
