// One session's state for one routine: its memory, and its segments as bound to recent sizes.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "runtime/bound_segment.h"
#include "runtime/faults.h"
#include "runtime/growing_buffer.h"
#include "runtime/session.h"

namespace temper {

/// What all the frames of a session share. Symbols have unique names, so one set of bindings serves them all.
struct Machine {
  Machine(Device& on, const Routine& main) : device(on), stream(on.create_stream()), faults(main, *stream) {}

  Device& device;
  std::unique_ptr<Stream> stream;
  Faults faults;
  Bindings bindings;
  const LentArena* lent_arena = nullptr;  ///< For the run in progress.
  /// If set, it sees each segment just after that has run, while its operands are still in place.
  std::function<void(const BoundSegment&)> observe;
};

class Frame {
 public:
  Frame(const Routine& routine, Machine& machine);

  /// The routine's input symbols must be bound, and each input given an address, before a run.
  void set_input(int index, void* address);
  /// Memory of the frame's own for an input, which the caller then fills.
  void* stage_input(int index, int64_t size_bytes);
  /// Has the next runs write an output to `address`, which must be large enough; or, if null, to the frame's own
  /// memory.
  void set_output(int index, void* address);

  void run();
  /// Those of the routines that it calls too.
  void release_arenas();

  /// Whether the last run, which may have failed, got through the segment that writes an output.
  bool has_written(int output) const;
  /// Whether the last run's addresses evicted others from a segment's graph cache.
  bool was_evicting() const { return was_evicting_; }

  /// Valid until the next run.
  void* output(int index) const { return address(routine_->graph->outputs[index].value); }

 private:
  /// Segments up to `last` with the plugins between them, at sizes and addresses that have been seen. It is recorded
  /// when it recurs.
  struct JoinedRun {
    size_t last = 0;
    std::vector<std::uint64_t> key;
    bool has_tried_recording = false;
    std::unique_ptr<Recording> recording;
  };

  void* address(ValueId value) const { return addresses_[routine_->storage_of(value)]; }
  void* reserve(int storage, int64_t size_bytes, int64_t keep_bytes = 0);
  void* reserve_arena(int64_t size_bytes);
  BoundSegment& bind(size_t segment);
  void reserve_kept(size_t segment, const BoundSegment& bound);
  void run_segment(size_t segment);

  // In `frame_plugins.cpp`.
  void call_plugin(const HostCall& call);
  size_t last_joined_to(size_t first) const;
  /// Binds the segments, reserves their memory, and fills `joined_key_`. Gives the arena.
  void* prepare_joined(size_t first, size_t last);
  void run_joined(size_t first, size_t last);
  void forget_joined_runs(size_t segment);

  // In `frame_control.cpp`.
  void call_host(const HostCall& call, std::vector<Frame>& callees);
  void read_dim(const Node& node);
  void branch(const HostCall& call, std::vector<Frame>& branches);
  void iterate(const HostCall& call, Frame& body);
  void take_result(ValueId result, const void* data, int64_t size_bytes, int64_t offset_bytes = 0);
  void accept_shape(const Shape& declared, const Ints& sizes, const SymbolNames& definable, std::string_view what);
  void evaluate_into(const Shape& shape, Ints& sizes) const;
  const Ints& output_sizes(int index);
  template <class T>
  T read_scalar(const void* address);

  const Routine* routine_;
  Machine* machine_;
  int finished_segments_ = 0;
  bool was_evicting_ = false;
  // By storage.
  std::vector<void*> addresses_;
  std::vector<bool> is_callers_;
  std::vector<GrowingBuffer> buffers_;
  GrowingBuffer arena_;
  // By segment. The bound ones are most recent first.
  std::vector<std::vector<std::unique_ptr<BoundSegment>>> bound_;
  std::vector<std::vector<Frame>> callees_;
  std::map<const HostCall*, std::unique_ptr<PluginRunner>> plugins_;  // Made at their first run.
  std::map<size_t, std::vector<JoinedRun>> joined_runs_;              // By first segment, and most recent first.
  // Kept so that a repeated run need not allocate. The lists belong to the body of a loop.
  Ints sizes_;
  std::vector<std::uint64_t> joined_key_;
  std::vector<Ints> input_sizes_;
  std::vector<Ints> result_sizes_;
};

}  // namespace temper
