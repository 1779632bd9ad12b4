// A plan made ready on a device: kernels compiled and weights in place. Constant, and shared between threads.
#pragma once

#include <memory>

#include "backends/device.h"
#include "plan/plan.h"

namespace temper {

struct Routine;

class Executable {
 public:
  Executable(std::shared_ptr<const Plan> plan, std::shared_ptr<Device> device);
  ~Executable();

  const Plan& plan() const { return *plan_; }
  Device& device() const { return *device_; }
  const Routine& main() const { return *main_; }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<const Plan> plan_;
  std::unique_ptr<const Routine> main_;
};

}  // namespace temper
