// The implementation of `temper/profiler.h`.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/port_tensors.h"
#include "runtime/session.h"
#include "temper/profiler.h"

namespace temper {

/// Implements `add_missing_inputs`.
void make_up_inputs(const LoadedEngine& engine, const Profile& sizes, TensorMap& inputs);

/// One engine on one set of inputs. The engine must outlive it.
class TimedRun {
 public:
  TimedRun(const LoadedEngine& engine, TensorMap inputs);

  int profile() const { return ports_.profile; }
  PlanReport time_steps() { return session_.profile(ports_.inputs); }
  std::vector<double> time_runs_ms(int count) { return session_.time_runs(ports_.inputs, count); }
  std::vector<double> time_enqueues_ms(int count);
  std::vector<double> time_uploads_ms(int count);
  std::vector<double> time_downloads_ms(int count);

 private:
  /// The first call puts the inputs on the device and runs, so that the outputs are there too.
  void make_resident();
  void run_resident(bool wait);
  void upload();

  Device& device_;
  TensorMap given_;
  PortTensors ports_;  ///< Its inputs are dense.
  Session session_;
  bool is_resident_ = false;
  std::unique_ptr<Stream> copies_;
  std::vector<Tensor> resident_inputs_;
  std::vector<std::optional<Tensor>> resident_outputs_;
};

/// Implements `measure_peaks`.
Peaks probe_peaks(const std::string& device, Precision precision, const BuildOptions& options);

}  // namespace temper
