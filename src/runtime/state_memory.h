// What one context carries from run to run: the states of its engine, on the device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/device.h"
#include "passes/states.h"
#include "runtime/kv_cache.h"
#include "temper/engine.h"

namespace temper {

class StateMemory {
 public:
  /// `wait` returns when no run is using the states. The arguments must outlive this object.
  StateMemory(const Graph& graph, const States& states, Device& device, std::function<void()> wait);

  /// Both lists are in the graph's order, and start with the caller's tensors. Fills in the states, which come last,
  /// for the next run.
  void lend(std::span<Tensor> inputs, std::span<std::optional<Tensor>> outputs);
  /// Commits the new states, once the run has started without an error. Until then the old states stay.
  void advance(std::span<std::optional<Tensor>> outputs);
  /// After a run that threw. `has_written` says which of the graph's outputs it finished. It cannot fail: the rows that
  /// the run replaced are put back when the states are next used.
  void abandon(const std::function<bool(int output)>& has_written);
  /// Whether these inputs ask a merged decoder for a new sequence. They are read in the order of the caller's stream.
  bool is_restarted_by(std::span<const Tensor> inputs, std::optional<std::uintptr_t> callers_stream);
  /// For when another context takes it over.
  void set_wait(std::function<void()> wait) { wait_ = std::move(wait); }

  /// Whether the next run goes on from the context's own states.
  bool has_begun() const { return has_begun_ && !(kv_cache_ && kv_cache_->has_batch()); }
  void reset();
  /// Throws unless the engine has a paged one.
  KvCache& kv_cache();
  TensorMap read();
  void write(const TensorMap& given);
  /// The shapes of the graph's inputs at the next run, given those of the caller's.
  void add_shapes(std::vector<Ints>& input_shapes);
  /// What it will hold after that run.
  int64_t memory_bytes(std::vector<Ints> input_shapes);

 private:
  struct Buffer {
    Memory memory;
    int64_t capacity_bytes = 0;
    Tensor view;
  };
  struct Slot {
    Buffer current;
    Buffer next;              ///< Unused for a state that is updated in place.
    int64_t dirty_bytes = 0;  ///< A cache is zero from here on, since attention multiplies its spare rows by zero.
    bool must_undo = false;   ///< Of undo rows: a failed run may have replaced them.
  };

  int count() const { return count_of(slots_); }
  const TensorType& taken(int slot) const { return graph_.type(states_.input(graph_, slot).value); }
  const TensorType& given(int slot) const { return graph_.type(states_.output(graph_, slot).value); }
  bool is(int slot, StateSlot::Kind kind) const { return states_.slots[slot].kind == kind; }
  int64_t rows_of(int cache) const { return slots_[states_.slots[cache].counter].current.view.shape()[0]; }

  void bind_input(int input, const Ints& shape);
  Ints first_shape(int slot);
  /// Where data decides the number, the most that it can be.
  int64_t next_rows_of(int cache) const;
  void begin();
  void undo(int log);
  void undo_failed_run();
  void reserve_rows(int cache);
  bool evaluate_into(const Shape& shape, Ints& sizes) const;
  void reshape(Buffer& buffer, DType dtype, const Ints& shape, int64_t keep_bytes = 0);
  void zero(const Buffer& buffer, int64_t begin_bytes, int64_t end_bytes);
  void write_slot(int slot, const Tensor& value);
  Stream& idle_stream();
  Stream& stream();
  void settle();

  const Graph& graph_;
  const States& states_;
  Device& device_;
  std::function<void()> wait_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Stream> input_stream_;  // For reading an input that is on a GPU.
  bool has_work_ = false;
  bool has_begun_ = false;
  std::vector<Slot> slots_;  // All but those of `kv_cache_`.
  std::optional<KvCache> kv_cache_;
  Bindings sizes_;
  Ints shape_;  // Kept so that a run need not allocate.
};

}  // namespace temper
