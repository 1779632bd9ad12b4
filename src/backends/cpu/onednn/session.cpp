#include "backends/cpu/onednn/session.h"

#include "support/integers.h"
#include "support/interruption.h"

namespace temper::cpu::onednn {
namespace {

thread_local int tasks_entered = 0;

struct InsideTask {
  InsideTask() { ++tasks_entered; }
  InsideTask(const InsideTask&) = delete;
  InsideTask& operator=(const InsideTask&) = delete;
  ~InsideTask() { --tasks_entered; }
};

}  // namespace

const dnnl::engine& engine() {
  // Never destroyed, since an engine of ours may outlive the static objects.
  static const auto* const shared = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *shared;
}

Session::Session(ThreadPool& pool) : pool_(pool), stream_(dnnl::threadpool_interop::make_stream(engine(), this)) {}

void Session::run(const dnnl::primitive& primitive, const std::vector<dnnl_exec_arg_t>& arguments) {
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.get(), stream_.get(), count_of(arguments), arguments.data()),
                          "could not run a primitive");
}

bool Session::get_in_parallel() const { return tasks_entered > 0; }

void Session::parallel_for(int count, const std::function<void(int, int)>& body) {
  const auto run_task = [&](int64_t task, int /*thread*/) {
    const InsideTask inside;
    body(static_cast<int>(task), count);
  };
  // Runs without a cancellation check, since an exception must not unwind through oneDNN.
  const auto run_all = [&] { pool_.run(count, run_task); };
  Interruptible::run(std::cref(run_all));
}

}  // namespace temper::cpu::onednn
