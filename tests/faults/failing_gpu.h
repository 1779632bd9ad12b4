// The fake GPU with fake libraries, on which any one call can be made to fail.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "backends/device.h"

namespace temper::testing {

/// Compiling a kernel counts as a call too.
std::shared_ptr<Device> open_failing_gpu();

/// Of the driver and of the libraries.
int live_gpu_objects();

using CallCounts = std::map<std::string, int>;

/// While it lives, calls are counted by function, and this function's call with this number, from 0, fails. A call that
/// releases something still does that, as a real one does when it reports an earlier fault.
class FailingCall {
 public:
  FailingCall(std::string function, int number);
  ~FailingCall();
  FailingCall(const FailingCall&) = delete;
  FailingCall& operator=(const FailingCall&) = delete;

  CallCounts counts() const;
};

}  // namespace temper::testing
