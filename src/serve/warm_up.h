// Running an engine on synthetic inputs before it serves.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "serve/batching.h"
#include "serve/clock.h"
#include "serve/options.h"

namespace temper::serve {

/// A context whose runs end at a deadline, with `kCancelled`.
struct TimedContext {
  explicit TimedContext(const Engine& engine);
  TimedContext(TimedContext&&) = delete;

  Clock::time_point deadline = Clock::time_point::max();
  Context context;
};

/// By the names of dimensions.
using DimSizes = std::map<std::string, std::int64_t>;

/// A size for the first dimension of each input.
DimSizes with_batch(const Engine& engine, std::int64_t count);

/// Shapes that the engine accepts. Sizes that are not given are those that it was tuned for, or else guesses.
std::optional<ShapeMap> made_up_shapes(const Engine& engine, Context& context, const DimSizes& sizes);

/// Whether `run` succeeded. Synthetic inputs may be at fault, as an index out of range is, or may never end a loop.
bool tolerating_faults(TimedContext& timed, const ModelOptions& options, const std::function<void()>& run);

/// Runs the sizes that are likely to come, so that no request pays for binding them. `batch_limit` may be 0.
void warm_up(const Engine& engine, TimedContext& timed, const ModelOptions& options, std::int64_t batch_limit);

}  // namespace temper::serve
