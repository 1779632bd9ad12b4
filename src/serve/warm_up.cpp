#include "serve/warm_up.h"

#include <algorithm>
#include <bit>

#include "api/state.h"
#include "serve/batching.h"
#include "support/log.h"
#include "support/tensors.h"

namespace temper::serve {
namespace {

/// Sizes that `sizes` leaves out are those that the engine was tuned for. Integers are 0 or 1, which suit any index or
/// mask.
TensorMap made_up_inputs(const Engine& engine, Bindings sizes, std::uint64_t seed) {
  const LoadedEngine& loaded = *engine.state().loaded;
  const Bindings& typical = loaded.executables.front()->plan().typical;
  sizes.insert(typical.begin(), typical.end());
  TensorMap inputs;
  for (const TensorInfo& port : engine.inputs()) {
    Ints shape = port.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] < 0)
        shape[axis] = sizes.contains(port.dim_names[axis]) ? sizes.at(port.dim_names[axis])
                                                           : engine.profiles().at(0).dims.at(port.dim_names[axis]).opt;
    inputs[port.name] = random_tensor(port.dtype, shape, ++seed, 0, 1);
  }
  return inputs;
}

Bindings with_batch(const Engine& engine, int64_t count) {
  Bindings sizes;
  for (const TensorInfo& port : engine.inputs()) sizes[port.dim_names[0]] = count;
  return sizes;
}

/// Why requests cannot be joined, or nothing.
std::string objection_to_batching(const Engine& engine) {
  const auto is_open = [](const TensorInfo& port) { return !port.shape.empty() && port.shape[0] < 0; };
  if (engine.inputs().empty() || !std::all_of(engine.inputs().begin(), engine.inputs().end(), is_open))
    return "the first axis of an input is fixed";

  Context context = engine.create_context();
  std::array<Item, 2> items;
  for (size_t i = 0; i < items.size(); ++i) {
    items[i].inputs = made_up_inputs(engine, with_batch(engine, 1), 100 * i);
    items[i].output_shapes = context.output_shapes(shapes_of(items[i].inputs));
    for (const auto& [name, shape] : items[i].output_shapes)
      if (shape.empty() || shape[0] != 1 || *std::min_element(shape.begin(), shape.end()) < 0)
        return text("output {} does not have one entry of known size for each item", quote(name));
    prepare_for_batching(items[i], engine, {});
    if (items[i].count == 0) return "an input is empty";
  }
  const std::array<const Item*, 2> both = {items.data(), &items[1]};
  const std::vector<TensorMap> together = split_outputs(both, context.run(join_inputs(both, 2)));
  const double tolerance = engine.precision() == Precision::kFP32 ? 1e-3 : 5e-2;
  for (size_t i = 0; i < items.size(); ++i)
    for (const auto& [name, alone] : context.run(items[i].inputs))
      if (relative_error(together[i].at(name), alone) > tolerance)
        return text("output {} of one item depends on the others", quote(name));
  return "";
}

}  // namespace

int64_t find_batch_limit(std::string_view name, const Engine& engine, const ModelOptions& options) {
  if (options.max_batch < 2 && options.buckets.empty()) return 0;
  std::string objection;
  try {
    objection = objection_to_batching(engine);
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument) throw;
    objection = error.what();
  }
  if (!objection.empty()) {
    log(options.buckets.empty() ? LogLevel::kInfo : LogLevel::kWarning,
        "{}: requests are neither batched nor padded: {}", name, objection);
    return 0;
  }
  int64_t most = engine.profiles().empty() ? options.max_batch : 0;
  for (const Profile& profile : engine.profiles()) {
    const auto range = profile.dims.find(engine.inputs()[0].dim_names[0]);
    most = std::max<int64_t>(most, range == profile.dims.end() ? options.max_batch : range->second.max);
  }
  return std::min<int64_t>(most, options.max_batch);
}

int64_t padded_count(const Engine& engine, int64_t count, int64_t batch_limit) {
  if (engine.device() == "cpu" || count >= batch_limit) return count;
  return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count))), batch_limit);
}

void warm_up(const Engine& engine, Context& context, const ModelOptions& options, int64_t batch_limit) {
  std::vector<Bindings> cases = {batch_limit > 0 ? with_batch(engine, 1) : Bindings()};
  // Binding costs a CPU next to nothing, and large runs a great deal. The largest come first, so that memory grows
  // once.
  for (int64_t count = batch_limit; engine.device() != "cpu" && count > 0;
       count = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(count - 1)))) {
    if (options.buckets.empty()) cases.push_back(with_batch(engine, count));
    for (const auto& [dim, sizes] : options.buckets)
      for (auto size = sizes.rbegin(); size != sizes.rend(); ++size)
        cases.emplace_back(with_batch(engine, count))[dim] = *size;
  }
  for (const Bindings& sizes : cases) {
    try {
      const TensorMap inputs = made_up_inputs(engine, sizes, 0);
      context.run(inputs);
      context.run(inputs);  // The second run records.
    } catch (const Error& error) {
      if (error.code() != Code::kInvalidArgument) throw;
      log(LogLevel::kDebug, "a made-up input for warming up is not valid: {}", error.what());
    }
  }
}

}  // namespace temper::serve
