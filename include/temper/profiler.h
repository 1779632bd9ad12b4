// Timing an engine and its steps. Timed runs fail no run-time check, since their inputs are often synthetic.
#pragma once

#include <memory>
#include <vector>

#include "temper/engine.h"
#include "temper/inspect.h"

namespace temper {

/// An engine with this key in its metadata was calibrated on synthetic inputs. If it is quantised, it can only be
/// timed.
inline constexpr const char* kUncalibratedKey = "temper.uncalibrated";

/// Generates the inputs that `inputs` lacks: floats are random, and integers are 1, which suits masks and indices. Each
/// size is that of `inputs`, or else the optimum in `sizes`, or else the one that the engine was tuned for.
TEMPER_API void add_missing_inputs(const Engine& engine, const Profile& sizes, TensorMap& inputs);

/// Runs an engine on one set of inputs, in memory of its own. States are zeros. It is for one thread at a time.
class TEMPER_API Profiler {
 public:
  class State;
  /// The inputs are on the host.
  Profiler(const Engine& engine, const TensorMap& inputs);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// The index in `Engine::profiles` of the profile that fits the inputs.
  int profile() const;
  /// Times each step by itself. A step inside a loop gets the sum of its iterations.
  PlanInfo time_steps();

  // Each of these gives `count` times in milliseconds.
  /// Whole runs, with the inputs and outputs staying on the device.
  std::vector<double> time_runs_ms(int count);
  /// What it takes the host to start a run.
  std::vector<double> time_enqueues_ms(int count);
  /// Copying the inputs to the device, and the outputs from it.
  std::vector<double> time_uploads_ms(int count);
  std::vector<double> time_downloads_ms(int count);

 private:
  std::unique_ptr<State> state_;
};

/// What a device reaches at best, measured with Temper's own tactics on large, simple problems.
struct TEMPER_API Peaks {
  double flops_per_us = 0;
  double bytes_per_us = 0;
  double empty_step_us = 0;

  /// The roofline: the least time that the step's arithmetic or its traffic allows.
  double floor_us(const StepInfo& step) const;
};

/// On the engine's device and in its precision. `options` gives the threads and the timing cache.
TEMPER_API Peaks measure_peaks(const Engine& engine, const BuildOptions& options = {});

}  // namespace temper
