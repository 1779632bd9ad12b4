// Running an executable. A session owns a stream, activations and what it has prepared for recent shapes. It is used
// by one thread at a time, and stays usable after an error.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/executable.h"

namespace temper {

/// The caller's memory, for the arenas of all segments: no two of those are in use at once.
struct LentArena {
  void* data = nullptr;
  int64_t size_bytes = 0;
  /// Called before a segment that does not fit gets memory of the session's own. It may throw.
  std::function<void()> before_overflow;
};

struct RunSettings {
  /// A stream of the caller's to work on. Without one the session uses its own.
  std::optional<std::uintptr_t> stream;
  /// Where to allocate outputs for which no buffer is given.
  enum class Outputs : std::uint8_t { kOnHost, kOnDevice } outputs = Outputs::kOnHost;
  /// If false, and every tensor is on the device, the work may still be running on return.
  bool wait = true;
  /// This many outputs, at the end of the list, are allocated on the device in any case.
  int state_count = 0;
  /// For timing, where the inputs may be synthetic and the outputs are not used: no check fails.
  bool ignores_faults = false;
  /// Asked first for each output that has no buffer, once its shape is known.
  std::function<std::optional<Tensor>(int output)> allocate_output;
  std::optional<LentArena> arena;
};

struct StepReport {
  std::string kind;
  std::vector<std::string> layers;
  std::string tactic;
  std::string config;
  Types inputs;
  Types outputs;
  std::vector<Trial> trials;
  std::string layout;
  std::vector<int> sources;           ///< The steps whose results it reads, as positions in the report.
  std::optional<DType> operand_type;  ///< What a matmul or a convolution multiplies.
  // These are for the sizes that were asked about.
  int64_t flops = 0;
  int64_t traffic_bytes = 0;
  int kernel_count = 0;
  int64_t live_bytes = 0;  ///< Of the activations and workspaces, while it runs.
  double time_us = 0;      ///< Only from `Session::profile`.
};

struct PlanReport {
  std::vector<StepReport> steps;
  int64_t activation_bytes = 0;  ///< What is allocated for activations and workspaces.
  int64_t peak_live_bytes = 0;   ///< The largest set of them that is live at once.
};

/// At the sizes that the plan was tuned for. Steps inside control flow are listed once.
PlanReport report(const Executable& executable);

class Session {
 public:
  explicit Session(std::shared_ptr<const Executable> executable);
  ~Session();

  /// Both lists are in the graph's order. Inputs are checked, and may be on the host, where any strides will do, or
  /// pitched on the device. An output that holds a tensor is written to, and must be dense and of the right type and
  /// shape; the others are allocated. Running again with the same shapes and buffers allocates nothing.
  /// A check that fails is thrown by this run if it waits, and else by the first later call to find it reported.
  void run(std::span<const Tensor> inputs, std::span<std::optional<Tensor>> outputs, const RunSettings& settings = {});

  /// After a run that threw: whether it had finished writing this output to the buffer that it was given.
  bool has_written(int output) const;

  /// Waits for the runs that were only enqueued.
  void synchronize();
  /// Whether all runs on streams of the caller's have ended, and this one is not being captured.
  bool is_ready(std::uintptr_t native_stream) const;
  /// Makes `fence.synchronize()` wait for those, and for no later ones. It is a stream that has no other use.
  void mark_end(Stream& fence);
  /// Throws if one of those has reported a fault by now.
  void raise_earlier_fault();

  /// The shape of each output for inputs of these shapes, with -1 where it depends on data.
  std::vector<Ints> output_shapes(std::span<const Ints> input_shapes) const;
  /// For `RunSettings::allocate_output`: that of the run in progress.
  Ints current_output_shape(int output) const;

  /// What a `LentArena` needs for inputs of these shapes.
  int64_t arena_bytes(std::span<const Ints> input_shapes) const;
  /// Frees the session's own, once its runs have ended.
  void release_arenas();

  /// Runs once, and times each step.
  PlanReport profile(std::span<const Tensor> inputs);
  /// The time of each of `count` runs on the device, in milliseconds, with inputs and outputs staying there.
  std::vector<double> time_runs(std::span<const Tensor> inputs, int count);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace temper
