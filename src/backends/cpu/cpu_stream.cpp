#include "backends/cpu/cpu_stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "backends/cpu/host.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

template <class Work>
double elapsed_us(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

class CpuStream final : public Stream {
 public:
  void redirect(std::optional<std::uintptr_t> /*native_stream*/) override {}

  void upload(void* to, const void* from_host, int64_t size_bytes) override { copy(to, from_host, size_bytes); }
  void download(void* to_host, const void* from, int64_t size_bytes) override { copy(to_host, from, size_bytes); }
  void copy(void* to, const void* from, int64_t size_bytes) override {
    if (size_bytes > 0 && to != from) std::memmove(to, from, size_bytes);
  }
  void synchronize() override {}

  void run(std::span<const Call> calls) override {
    for (const Call& call : calls) {
      poll_interruption();
      call.launch->run(call.arguments, *this);
    }
  }
  std::unique_ptr<Recording> record(std::span<const Call> /*calls*/) override { return nullptr; }

  // The least of several times, since everything that disturbs a run makes it longer.
  double time_us(std::span<const Call> calls) override {
    constexpr double kEnoughUs = 4000;
    constexpr double kTooLongUs = 50000;
    constexpr int kLeastRuns = 4;
    constexpr int kMostRuns = 20;
    double least = std::numeric_limits<double>::infinity();
    double total = 0;
    for (int runs = 0; runs < kMostRuns && total < (runs < kLeastRuns ? kTooLongUs : kEnoughUs); ++runs) {
      for (const Call& call : calls) {
        const auto* launch = dynamic_cast<const HostLaunch*>(call.launch);
        if (launch != nullptr) evict(launch->packed_weights());
      }
      const double time = elapsed_us([&] { run(calls); });
      least = std::min(least, time);
      total += time;
    }
    return least;
  }

  std::vector<double> time_each_ms(int count, const std::function<void()>& enqueue) override {
    std::vector<double> times(std::max(count, 0));
    for (double& time : times) time = elapsed_us(enqueue) / 1000;
    return times;
  }
};

}  // namespace

std::unique_ptr<Stream> create_cpu_stream() { return std::make_unique<CpuStream>(); }

}  // namespace temper::cpu
