#include "serve/warm_up.h"

#include <algorithm>
#include <bit>

#include "support/log.h"
#include "support/tensors.h"

namespace temper::serve {
namespace {

ShapeMap shapes_for(const Engine& engine, const Profile& profile, const DimSizes& sizes, int64_t guess) {
  ShapeMap shapes;
  for (const TensorInfo& port : engine.inputs()) {
    Ints& shape = shapes[port.name] = port.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& dim = port.dim_names[axis];
      if (shape[axis] >= 0) continue;
      shape[axis] = sizes.contains(dim) ? sizes.at(dim) : profile.dims.contains(dim) ? profile.dims.at(dim).opt : guess;
    }
  }
  return shapes;
}

}  // namespace

TimedContext::TimedContext(const Engine& engine) : context(engine.create_context()) {
  context.set_cancellation_check([this] { return Clock::now() >= deadline; });
}

DimSizes with_batch(const Engine& engine, int64_t count) {
  DimSizes sizes;
  for (const TensorInfo& port : engine.inputs()) sizes[port.dim_names[0]] = count;
  return sizes;
}

std::optional<ShapeMap> made_up_shapes(const Engine& engine, Context& context, const DimSizes& sizes) {
  for (const Profile& profile : engine.profiles()) {
    for (const int64_t guess : {8, 64, 224, 1}) {
      try {
        ShapeMap shapes = shapes_for(engine, profile, sizes, guess);
        context.output_shapes(shapes);
        return shapes;
      } catch (const Error& error) {
        if (error.code() != Code::kInvalidArgument) throw;
      }
    }
  }
  return std::nullopt;
}

bool tolerating_faults(TimedContext& timed, const ModelOptions& options, const std::function<void()>& run) {
  timed.deadline = Clock::now() + duration_of(options.timeout_seconds);
  try {
    run();
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument && error.code() != Code::kCancelled) throw;
    log(LogLevel::kDebug, "a synthetic input is not valid: {}", error.what());
    return false;
  }
}

void warm_up(const Engine& engine, TimedContext& timed, const ModelOptions& options, int64_t batch_limit) {
  std::vector<DimSizes> cases = {batch_limit > 0 ? with_batch(engine, 1) : DimSizes()};
  // Only a GPU warms up every batch size: on a CPU, binding is nearly free and large runs are slow. The largest come
  // first, so that memory grows once.
  for (int64_t count = batch_limit; engine.device() != "cpu" && count > 0;
       count = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(count - 1)))) {
    if (options.buckets.empty()) cases.push_back(with_batch(engine, count));
    for (const auto& [dim, sizes] : options.buckets)
      for (auto size = sizes.rbegin(); size != sizes.rend(); ++size)
        cases.emplace_back(with_batch(engine, count))[dim] = *size;
  }
  for (const DimSizes& sizes : cases) {
    const std::optional<ShapeMap> shapes = made_up_shapes(engine, timed.context, sizes);
    if (!shapes) continue;
    TensorMap inputs;  // Integers are 0 or 1, which suit nearly any index or mask.
    for (const TensorInfo& port : engine.inputs())
      inputs[port.name] = random_tensor(port.dtype, shapes->at(port.name), inputs.size(), 0, 1);
    tolerating_faults(timed, options, [&] {
      timed.context.run(inputs);
      timed.context.run(inputs);  // The second run captures a CUDA graph.
    });
  }
}

}  // namespace temper::serve
