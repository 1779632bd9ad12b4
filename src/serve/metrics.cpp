#include "serve/metrics.h"

#include <functional>

#include "support/text.h"

namespace temper::serve {

void Metrics::count_request(int status, double seconds) {
  const std::lock_guard lock(mutex_);
  ++by_status_[status];
  ++requests_;
  total_seconds_ += seconds;
  for (size_t i = 0; i < at_most_.size(); ++i) at_most_[i] += static_cast<int>(seconds <= kBucketSeconds[i]);
}

void Metrics::count_run(std::int64_t requests) {
  const std::lock_guard lock(mutex_);
  ++runs_;
  requests_run_ += requests;
}

std::string Metrics::page(const std::map<std::string, const Metrics*>& models) {
  std::string page;
  std::string family;
  std::string model_label;
  const auto sample = [&](std::string_view suffix, std::string_view labels, auto value) {
    page += text("{}{}{{model={}{}}} {}\n", family, suffix, model_label, labels, value);
  };
  const auto add_family = [&](std::string_view name, std::string_view type, std::string_view help,
                              const std::function<void(const Metrics&)>& add) {
    family = text("temper_{}", name);
    page += text("# HELP {} {}\n# TYPE {} {}\n", family, help, family, type);
    for (const auto& [model, metrics] : models) {
      model_label = quote(model);
      const std::lock_guard lock(metrics->mutex_);
      add(*metrics);
    }
  };

  add_family("requests_total", "counter", "Inference requests, by HTTP status.", [&](const Metrics& m) {
    for (const auto& [status, count] : m.by_status_) sample("", text(",status=\"{}\"", status), count);
  });
  add_family("request_seconds", "histogram", "Time from reading a request to having its response.",
             [&](const Metrics& m) {
               for (size_t i = 0; i < kBucketSeconds.size(); ++i)
                 sample("_bucket", text(",le=\"{}\"", kBucketSeconds[i]), m.at_most_[i]);
               sample("_bucket", ",le=\"+Inf\"", m.requests_);
               sample("_sum", "", m.total_seconds_);
               sample("_count", "", m.requests_);
             });
  add_family("runs_total", "counter", "Runs of the engine.", [&](const Metrics& m) { sample("", "", m.runs_); });
  add_family("run_requests_total", "counter", "Requests in those runs.",
             [&](const Metrics& m) { sample("", "", m.requests_run_); });
  add_family("queued_requests", "gauge", "Requests that wait for a context.",
             [&](const Metrics& m) { sample("", "", m.queued.load()); });
  add_family("loads_total", "counter", "Times that the engine was loaded.",
             [&](const Metrics& m) { sample("", "", m.loads.load()); });
  return page;
}

}  // namespace temper::serve
