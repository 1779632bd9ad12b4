// Keeping a GPU busy while the host looks at results: a context starts its next run before it finishes the last.
#pragma once

#include <cstdint>

#include "temper/engine.h"

namespace temper {

/// Starts a run on the context's own stream, and gives its number. `outputs` has them all. If they are on the GPU it
/// does not wait, and one run's outputs may be the next one's inputs. Inputs on the host are read before it returns.
TEMPER_API std::int64_t start_run(Context& context, const TensorMap& inputs, const TensorMap& outputs);

/// Waits for that run, but not for the next three. It throws a fault that any run has reported by then.
TEMPER_API void finish_run(Context& context, std::int64_t run);

/// Whether every run that `Context::enqueue` started has ended, and `stream` is not being captured. It does not wait.
TEMPER_API bool is_ready(Context& context, void* stream);

}  // namespace temper
