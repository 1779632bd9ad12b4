// What the plans of one engine have put on the device so far.
#pragma once

#include <map>
#include <mutex>

#include "backends/tactic.h"

namespace temper {

/// It keeps nothing alive. Keys may hold the addresses of constants, so it must not outlive the engine's graphs.
class WeightPool final : public SharedWeights {
 public:
  std::shared_ptr<void> get(const std::string& key, const std::function<std::shared_ptr<void>()>& make) override {
    std::unique_lock lock(mutex_);
    std::weak_ptr<void>& known = made_[key];
    if (std::shared_ptr<void> memory = known.lock()) return memory;
    lock.unlock();
    std::shared_ptr<void> memory = make();
    lock.lock();
    known = memory;
    return memory;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> made_;
};

}  // namespace temper
