// The implementation of `temper::Context`, which documents the methods: a session for each profile, the states that
// pass between runs, and the caller's tensors and memory.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/port_tensors.h"
#include "runtime/session.h"
#include "runtime/state_memory.h"

namespace temper {

class RunContext {
 public:
  explicit RunContext(std::shared_ptr<const LoadedEngine> engine);
  RunContext(const RunContext&) = delete;
  RunContext& operator=(const RunContext&) = delete;

  const LoadedEngine& engine() const { return *engine_; }

  void run(const TensorMap& inputs, TensorMap& outputs, std::optional<void*> stream);
  void bind(const TensorMap& inputs, const TensorMap& outputs);
  void enqueue(void* stream);
  int64_t start_run(const TensorMap& inputs, const TensorMap& outputs);
  void finish_run(int64_t run);
  /// Waits for all runs, and throws the fault of one that met any.
  void synchronize();
  bool is_ready(void* stream);

  void cancel() { is_cancelled_ = true; }
  void set_cancellation_check(std::function<bool()> should_stop) { should_stop_ = std::move(should_stop); }

  ShapeMap output_shapes(const ShapeMap& inputs);
  void set_output_allocator(OutputAllocator allocator) { output_allocator_ = std::move(allocator); }
  int64_t activation_memory_bytes(const ShapeMap& inputs);
  void set_activation_memory(const std::optional<Tensor>& memory);

  void reset_states() { states_->reset(); }
  TensorMap read_states();
  void write_states(const TensorMap& states);
  void swap_states(RunContext& other);
  int64_t state_memory_bytes(const ShapeMap& inputs);
  KvCache& kv_cache() { return states_->kv_cache(); }

 private:
  /// Made when it is first needed, since it holds the profile's activations.
  Session& session(int profile);
  /// Runs on `ports`, which the caller has already filled in.
  void start(PortTensors& ports, RunSettings settings);
  void run_on_states(PortTensors& ports, const RunSettings& settings);
  std::unique_ptr<StateMemory> fresh_states();
  void wait();
  void raise_earlier_faults();
  void stop_if_cancelled() const;
  void require_all_outputs(const TensorMap& outputs) const;
  /// In the order and the layouts of the graph's inputs.
  std::vector<Ints> ordered_shapes(const ShapeMap& inputs) const;
  /// The shapes of the graph's inputs in the next run, and the session that takes them.
  std::pair<std::vector<Ints>, Session*> next_run(const ShapeMap& inputs);
  // These two are called during a run.
  std::optional<Tensor> allocate_output(int index) const;
  void require_enough_memory(const PortTensors& ports) const;

  std::shared_ptr<const LoadedEngine> engine_;
  PortTensors running_;
  std::optional<PortTensors> bound_;
  TensorMap bound_inputs_;
  TensorMap bound_outputs_;
  std::unique_ptr<StateMemory> states_;
  std::optional<Tensor> activation_memory_;
  OutputAllocator output_allocator_;
  std::atomic<bool> is_cancelled_ = false;
  std::function<bool()> should_stop_;
  std::array<std::unique_ptr<Stream>, 4> fences_;  // Of the latest runs that `start_run` started, in a ring.
  int64_t started_runs_ = 0;
  // Last, since destroying a session waits for its runs, which use the memory above.
  std::vector<std::unique_ptr<Session>> sessions_;
  Session* last_session_ = nullptr;
};

}  // namespace temper
