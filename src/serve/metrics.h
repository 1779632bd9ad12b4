// Counters of one served model, in Prometheus's text format. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace temper::serve {

class Metrics {
 public:
  void count_request(int status, double seconds);
  void count_run(std::int64_t requests);

  std::atomic<std::int64_t> queued = 0;
  std::atomic<std::int64_t> loads = 0;

  /// The page for these models, by name.
  static std::string page(const std::map<std::string, const Metrics*>& models);

 private:
  static constexpr std::array kBucketSeconds = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0};

  mutable std::mutex mutex_;
  std::map<int, std::int64_t> by_status_;
  std::array<std::int64_t, kBucketSeconds.size()> at_most_{};
  std::int64_t requests_ = 0;
  double total_seconds_ = 0;
  std::int64_t runs_ = 0;
  std::int64_t requests_run_ = 0;
};

}  // namespace temper::serve
