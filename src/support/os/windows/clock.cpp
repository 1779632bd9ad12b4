#include "support/os/clock.h"

#include "support/os/windows/win32.h"

namespace temper::os {

std::chrono::nanoseconds coarse_time() { return std::chrono::milliseconds(GetTickCount64()); }

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_s(&local, &now);
  return local;
}

}  // namespace temper::os
