// oneDNN on our threads.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "backends/cpu/thread_pool.h"
#include "support/fail.h"

namespace temper::cpu::onednn {

const dnnl::engine& engine();

/// Used by one thread at a time.
class Session final : private dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Session(ThreadPool& pool);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void run(const dnnl::primitive& primitive, const std::vector<dnnl_exec_arg_t>& arguments);

 private:
  int get_num_threads() const override { return pool_.size(); }
  bool get_in_parallel() const override;
  void parallel_for(int count, const std::function<void(int, int)>& body) override;
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  ThreadPool& pool_;
  dnnl::stream stream_;
};

/// Runs `body`, and turns oneDNN's exceptions into ours.
template <class Body>
decltype(auto) with_our_errors(const Body& body) {
  try {
    return body();
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? Code::kOutOfMemory : Code::kUnsupported, "oneDNN: {}", error.what());
  }
}

/// The same, with oneDNN planning for the pool's threads.
template <class Body>
decltype(auto) with_onednn(const ThreadPool& pool, const Body& body) {
  dnnl_threadpool_interop_set_max_concurrency(pool.size());
  return with_our_errors(body);
}

}  // namespace temper::cpu::onednn
