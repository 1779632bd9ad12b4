#include "cli/trtexec/performance.h"

#include "support/log.h"

namespace temper::cli {
namespace {

constexpr int kSamples = 10;

Tensor device_twin(Device& device, const Tensor& host) {
  const Memory memory = device.allocate(std::max<int64_t>(host.size_bytes(), 1));
  return Tensor::view(host.dtype(), host.shape(), memory.get(), device.location(), {}, memory);
}

std::vector<double> repeated(const std::vector<double>& samples, size_t count) {
  std::vector<double> times(count);
  for (size_t index = 0; index < count && !samples.empty(); ++index) times[index] = samples[index % samples.size()];
  return times;
}

void log_row(std::string_view name, const std::vector<double>& times_ms) {
  const Times times(times_ms);
  log(LogLevel::kInfo,
      "{}: min = {:.6f} ms, max = {:.6f} ms, mean = {:.6f} ms, median = {:.6f} ms, percentile(90%) = {:.6f} ms, "
      "percentile(95%) = {:.6f} ms, percentile(99%) = {:.6f} ms",
      name, times.percentile(0), times.percentile(100), times.mean(), times.median(), times.percentile(90),
      times.percentile(95), times.percentile(99));
}

/// Inputs and outputs on the device, for the parts of a query that `Session::time_runs` leaves out.
class Query {
 public:
  explicit Query(TimedRun& timed)
      : session_(timed.session),
        stream_(timed.executable->device().create_stream()),
        host_inputs_(timed.inputs),
        outputs_(timed.executable->plan().graph.outputs.size()) {
    for (const Tensor& input : host_inputs_) inputs_.push_back(device_twin(timed.executable->device(), input));
    upload();
    stream_->synchronize();
    run(true);
    for (const std::optional<Tensor>& output : outputs_)
      host_outputs_.push_back(Tensor::empty(output->dtype(), output->shape()));
  }

  std::vector<double> time_uploads() {
    return stream_->time_each_ms(kSamples, [&] { upload(); });
  }
  std::vector<double> time_downloads() {
    return stream_->time_each_ms(kSamples, [&] { download(); });
  }

  std::vector<double> time_enqueues() {
    for (int settling = 0; settling < 2; ++settling) run(true);
    std::vector<double> times;
    for (int sample = 0; sample < kSamples; ++sample) {
      const Stopwatch watch;
      run(false);
      times.push_back(watch.seconds() * 1000);
    }
    run(true);
    return times;
  }

 private:
  void run(bool wait) {
    session_.run(inputs_, outputs_, {.outputs = RunSettings::Outputs::kOnDevice, .wait = wait, .ignores_faults = true});
  }

  void upload() {
    for (size_t i = 0; i < inputs_.size(); ++i)
      if (inputs_[i].size_bytes() > 0)
        stream_->upload(inputs_[i].data(), host_inputs_[i].data(), inputs_[i].size_bytes());
  }

  void download() {
    for (size_t i = 0; i < outputs_.size(); ++i)
      if (outputs_[i]->size_bytes() > 0)
        stream_->download(host_outputs_[i].data(), outputs_[i]->data(), outputs_[i]->size_bytes());
  }

  Session& session_;
  std::unique_ptr<Stream> stream_;
  const std::vector<Tensor>& host_inputs_;
  std::vector<Tensor> inputs_;
  std::vector<std::optional<Tensor>> outputs_;
  std::vector<Tensor> host_outputs_;
};

}  // namespace

Performance measure_performance(TimedRun& run, const TrtexecRequest& request) {
  Performance result;
  result.compute = run.measure(request.timing, &result.wall_seconds);
  const size_t count = result.compute.size();
  const bool transfers = request.transfers.value_or(!run.executable->device().location().is_host());
  Query query(run);
  result.enqueue = repeated(query.time_enqueues(), count);
  result.to_device = repeated(transfers ? query.time_uploads() : std::vector<double>(), count);
  result.to_host = repeated(transfers ? query.time_downloads() : std::vector<double>(), count);
  for (size_t i = 0; i < count; ++i)
    result.latency.push_back(result.to_device[i] + result.compute[i] + result.to_host[i]);
  return result;
}

void log_summary(const Performance& performance) {
  const Times compute(performance.compute);
  // Copies can overlap with computation, so the slowest of the three sets the pace.
  const double pace_ms =
      std::max({compute.mean(), Times(performance.to_device).mean(), Times(performance.to_host).mean()});
  log(LogLevel::kInfo, "=== Performance summary ===");
  log(LogLevel::kInfo, "Throughput: {:.3f} qps", 1000 / pace_ms);
  log_row("Latency", performance.latency);
  log_row("Enqueue Time", performance.enqueue);
  log_row("H2D Latency", performance.to_device);
  log_row("GPU Compute Time", performance.compute);
  log_row("D2H Latency", performance.to_host);
  log(LogLevel::kInfo, "Total Host Walltime: {:.6f} s", performance.wall_seconds);
  log(LogLevel::kInfo, "Total GPU Compute Time: {:.6f} s", compute.total() / 1000);
}

}  // namespace temper::cli
