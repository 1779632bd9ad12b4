#include "runtime/frame.h"

#include <algorithm>

#include "plan/choices.h"
#include "support/interruption.h"

namespace temper {
namespace {

// Bounds the memory of a session that sees ever new shapes, and covers a server's usual batch sizes and length buckets.
constexpr size_t kShapesKept = 64;

}  // namespace

Frame::Frame(const Routine& routine, Machine& machine)
    : routine_(&routine),
      machine_(&machine),
      is_callers_(routine.storages.size(), false),
      buffers_(routine.storages.size()),
      bound_(routine.segments.size()),
      callees_(routine.segments.size()) {
  for (const Storage& storage : routine.storages) addresses_.push_back(storage.constant_address);
  for (size_t i = 0; i < routine.segments.size(); ++i)
    if (const std::optional<HostCall>& call = routine.segments[i].then)
      for (const std::unique_ptr<Routine>& callee : call->callees) callees_[i].emplace_back(*callee, machine);
}

void Frame::set_input(int index, void* address) {
  addresses_[routine_->storage_of(routine_->graph->inputs[index].value)] = address;
}

void* Frame::stage_input(int index, int64_t size_bytes) {
  return reserve(routine_->storage_of(routine_->graph->inputs[index].value), size_bytes);
}

void Frame::set_output(int index, void* address) {
  const int storage = routine_->storage_of(routine_->graph->outputs[index].value);
  is_callers_[storage] = address != nullptr;
  addresses_[storage] = address;
}

void* Frame::reserve(int storage, int64_t size_bytes, int64_t keep_bytes) {
  if (!is_callers_[storage])
    addresses_[storage] = buffers_[storage].reserve(machine_->device, *machine_->stream, size_bytes, keep_bytes,
                                                    &routine_->storages[storage].size_bytes);
  return addresses_[storage];
}

void* Frame::reserve_arena(int64_t size_bytes) {
  if (const LentArena* lent = machine_->lent_arena; lent != nullptr && size_bytes > 0) {
    if (size_bytes <= lent->size_bytes) return lent->data;
    if (!arena_.holds(size_bytes)) lent->before_overflow();
  }
  return arena_.reserve(machine_->device, *machine_->stream, size_bytes, 0, &routine_->largest_arena_bytes);
}

void Frame::release_arenas() {
  arena_ = {};
  for (std::vector<Frame>& callees : callees_)
    for (Frame& callee : callees) callee.release_arenas();
}

BoundSegment& Frame::bind(size_t segment) {
  std::vector<std::unique_ptr<BoundSegment>>& recent = bound_[segment];
  auto found =
      std::find_if(recent.begin(), recent.end(), [&](const auto& bound) { return bound->is_for(machine_->bindings); });
  if (found == recent.end()) {
    auto bound = std::make_unique<BoundSegment>(*routine_, routine_->segments[segment], machine_->bindings);
    bound->report_to(machine_->faults);
    if (recent.size() == kShapesKept) {
      forget_joined_runs(segment);
      recent.pop_back();
    }
    found = recent.insert(recent.end(), std::move(bound));
  }
  std::rotate(recent.begin(), found, found + 1);
  return *recent.front();
}

bool Frame::has_written(int output) const {
  const int segment = routine_->storages[routine_->storage_of(routine_->graph->outputs[output].value)].segment;
  return segment >= 0 && segment < finished_segments_;
}

void Frame::reserve_kept(size_t segment, const BoundSegment& bound) {
  const std::vector<int>& kept = routine_->segments[segment].kept;
  at_place([] { return "the activations"; },
           [&] {
             for (size_t k = 0; k < kept.size(); ++k) reserve(kept[k], bound.kept_bytes()[k]);
           });
}

void Frame::run_segment(size_t segment) {
  BoundSegment& bound = bind(segment);
  reserve_kept(segment, bound);
  void* const arena =
      at_place([] { return "the activations"; }, [&] { return reserve_arena(bound.arena().size_bytes); });
  was_evicting_ |= bound.run(*machine_->stream, addresses_, arena);
  ++finished_segments_;
  if (!machine_->observe) return;
  bound.resolve(addresses_);
  machine_->observe(bound);
}

void Frame::run() {
  finished_segments_ = 0;
  was_evicting_ = false;
  for (size_t i = 0; i < routine_->segments.size(); ++i) {
    poll_interruption();
    if (const size_t last = last_joined_to(i); last == i) {
      run_segment(i);
    } else {
      run_joined(i, last);
      i = last;
    }
    const Segment& segment = routine_->segments[i];
    if (segment.then)
      at_place([&] { return place_of(*segment.then->node); }, [&] { call_host(*segment.then, callees_[i]); });
  }
}

}  // namespace temper
