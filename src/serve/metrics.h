// What is counted of one served model, for Prometheus and for Triton's statistics.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "serve/clock.h"
#include "serve/options.h"

namespace temper::serve {

/// Where the time of a request or a run goes.
struct Times {
  Clock::duration queue{};
  Clock::duration input{};
  Clock::duration run{};
  Clock::duration output{};

  Times& operator+=(const Times& other);
};

struct Counters {
  static constexpr std::array kBucketSeconds = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0};
  struct Requests {
    std::int64_t count = 0;
    Clock::duration time{};
  };
  struct Runs {
    std::int64_t count = 0;
    Times times;
  };

  std::map<int, std::int64_t> by_status;
  std::array<std::int64_t, kBucketSeconds.size()> at_most{};
  Requests successes;
  Requests failures;
  Times success_times;
  std::int64_t items = 0;  ///< In the requests that succeeded.
  std::int64_t last_request_epoch_ms = 0;
  std::map<std::int64_t, Runs> runs_by_size;
  std::int64_t runs = 0;
  std::int64_t requests_run = 0;
  std::int64_t queued = 0;
  std::int64_t loads = 0;
  std::int64_t sequences = 0;
  std::int64_t state_bytes = 0;
  std::int64_t sequences_started = 0;
  std::int64_t sequences_expired = 0;
};

/// Thread-safe.
class Metrics {
 public:
  void count_request(Status status, Clock::duration time, std::int64_t items = 0, const Times& times = {});
  void count_run(std::int64_t requests, std::int64_t items, const Times& times);
  Counters counters() const;

  std::atomic<std::int64_t> queued = 0;
  std::atomic<std::int64_t> loads = 0;
  // The limits apply to the first two, so the engines before and after a reload share them.
  std::atomic<std::int64_t> sequences = 0;
  std::atomic<std::int64_t> state_bytes = 0;
  std::atomic<std::int64_t> sequences_started = 0;
  std::atomic<std::int64_t> sequences_expired = 0;

 private:
  mutable std::mutex mutex_;
  Counters counters_;
};

/// In Prometheus's text format, for these models by name.
std::string metrics_page(const std::map<std::string, Counters>& models);

}  // namespace temper::serve
