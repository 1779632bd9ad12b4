#include "serve/metrics.h"

#include <functional>

#include "support/text.h"

namespace temper::serve {
namespace {

double seconds_of(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Times& Times::operator+=(const Times& other) {
  queue += other.queue;
  input += other.input;
  run += other.run;
  output += other.output;
  return *this;
}

void Metrics::count_request(Status status, Clock::duration time, std::int64_t items, const Times& times) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::lock_guard lock(mutex_);
  counters_.last_request_epoch_ms = std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
  ++counters_.by_status[static_cast<int>(status)];
  for (size_t i = 0; i < counters_.at_most.size(); ++i)
    counters_.at_most[i] += static_cast<int>(seconds_of(time) <= Counters::kBucketSeconds[i]);
  Counters::Requests& requests = status == Status::kOk ? counters_.successes : counters_.failures;
  ++requests.count;
  requests.time += time;
  if (status != Status::kOk) return;
  counters_.items += items;
  counters_.success_times += times;
}

void Metrics::count_run(std::int64_t requests, std::int64_t items, const Times& times) {
  const std::lock_guard lock(mutex_);
  ++counters_.runs;
  counters_.requests_run += requests;
  Counters::Runs& runs = counters_.runs_by_size[items];
  ++runs.count;
  runs.times += times;
}

Counters Metrics::counters() const {
  const std::lock_guard lock(mutex_);
  Counters copy = counters_;
  copy.queued = queued;
  copy.loads = loads;
  copy.sequences = sequences;
  copy.state_bytes = state_bytes;
  copy.sequences_started = sequences_started;
  copy.sequences_expired = sequences_expired;
  return copy;
}

std::string metrics_page(const std::map<std::string, Counters>& models) {
  std::string page;
  std::string family;
  std::string model_label;
  const auto sample = [&](std::string_view suffix, std::string_view labels, auto value) {
    page += text("{}{}{{model={}{}}} {}\n", family, suffix, model_label, labels, value);
  };
  const auto add_family = [&](std::string_view name, std::string_view type, std::string_view help,
                              const std::function<void(const Counters&)>& add) {
    family = text("temper_{}", name);
    page += text("# HELP {} {}\n# TYPE {} {}\n", family, help, family, type);
    for (const auto& [model, counters] : models) {
      model_label = quote(model);
      add(counters);
    }
  };

  add_family("requests_total", "counter", "Inference requests, by HTTP status.", [&](const Counters& c) {
    for (const auto& [status, count] : c.by_status) sample("", text(",status=\"{}\"", status), count);
  });
  add_family("request_seconds", "histogram", "Time from having read a request to having its response.",
             [&](const Counters& c) {
               for (size_t i = 0; i < c.at_most.size(); ++i)
                 sample("_bucket", text(",le=\"{}\"", Counters::kBucketSeconds[i]), c.at_most[i]);
               sample("_bucket", ",le=\"+Inf\"", c.successes.count + c.failures.count);
               sample("_sum", "", seconds_of(c.successes.time + c.failures.time));
               sample("_count", "", c.successes.count + c.failures.count);
             });
  const auto add_number = [&](std::string_view name, std::string_view help, std::int64_t Counters::* number) {
    add_family(name, name.ends_with("_total") ? "counter" : "gauge", help,
               [&](const Counters& c) { sample("", "", c.*number); });
  };
  add_number("runs_total", "Runs of the engine.", &Counters::runs);
  add_number("run_requests_total", "Requests in those runs.", &Counters::requests_run);
  add_number("queued_requests", "Requests that wait for a context.", &Counters::queued);
  add_number("loads_total", "Times that the engine was loaded.", &Counters::loads);
  add_number("open_sequences", "Sequences that have started and not ended.", &Counters::sequences);
  add_number("state_bytes", "Memory of their states.", &Counters::state_bytes);
  add_number("sequences_started_total", "Sequences whose first request succeeded.", &Counters::sequences_started);
  add_number("sequences_expired_total", "Sequences that ended for being idle.", &Counters::sequences_expired);
  return page;
}

}  // namespace temper::serve
