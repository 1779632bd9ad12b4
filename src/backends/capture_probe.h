// Checking that the work of external code, such as a plugin, can be part of a recording.
//
// A replay repeats what the code once enqueued, without calling it. No number of runs can prove that this stays right,
// since the code may act differently on any later call. So a probe only finds what contradicts somebody's promise.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

namespace temper {

class CaptureProbe {
 public:
  virtual ~CaptureProbe() = default;

  /// Takes the place of `Stream::lend` for a few runs of one shape, each of which has its usual effect. `operands` are
  /// the addresses that the code is given. It may wait for the device.
  virtual void run(const std::function<void(void* native_stream)>& enqueue, std::span<void* const> operands) = 0;

  virtual bool has_passed() const = 0;
  /// What stands in the way, such as "it allocates memory". Empty if nothing has been found.
  virtual const std::string& objection() const = 0;
};

/// A stream that makes recordings is also one of these. It must outlive its probes.
class CaptureProbeSource {
 public:
  virtual ~CaptureProbeSource() = default;
  virtual std::unique_ptr<CaptureProbe> create_probe() = 0;
};

}  // namespace temper
