// Spreading slow, independent jobs, such as compiling kernels, over the cores. Runs use the CPU back end's pool
// instead.
#pragma once

#include <functional>

#include "support/cores.h"

namespace temper {

/// Runs `job(0)` to `job(count - 1)` on up to `threads` threads. The calling thread calls `poll` with the number of
/// finished jobs several times a second. If either throws, no further job starts, and the exception is passed on.
void run_jobs(int count, int threads, const std::function<void(int)>& job, const std::function<void(int)>& poll = {});

/// From a job, has the thread that called `run_jobs` do `action`, and waits for that. Elsewhere it is a plain call.
/// It is for libraries that keep something for ever for each thread that has used them.
void on_calling_thread(const std::function<void()>& action);

}  // namespace temper
