#include "serve/padding_check.h"

#include <algorithm>
#include <array>

#include "support/log.h"
#include "support/tensors.h"
#include "temper/independence.h"

namespace temper::serve {
namespace {

/// The values of one comparison. Integers are spread over the range that the model takes.
struct Trial {
  double low = 0;  ///< Of floats.
  double high = 0;
  bool has_gaps_in_mask = false;
  std::string odd_input;  ///< Its values are multiplied by `odd_factor`.
  double odd_factor = 1;
};

/// Padding with zeros is hard to detect in noise around zero, so most trials use values of one sign, which makes zero
/// the maximum or the minimum. Each input is also scaled against the others, since they may meet in a product or a
/// difference.
std::vector<Trial> trials_for(const Engine& engine, const std::string& dim, const std::string& mask) {
  std::vector<Trial> trials;
  bool has_floats = false;
  for (const TensorInfo& port : engine.inputs()) {
    if (port.name == mask) continue;
    has_floats |= is_float(port.dtype);
    if (!has_paddable_dim(port, dim)) continue;
    trials.push_back({-1, 1, false, port.name, 0});
    if (!is_float(port.dtype)) continue;
    trials.push_back({1, 2, false, port.name, -10});
    trials.push_back({-2, -1, false, port.name, -10});
  }
  trials.insert(trials.end(), {{-1, 1, true}, {1, 2, false}, {-2, -1, false}, {0, 1, true}});
  if (has_floats) trials.insert(trials.end(), {{-100, -50, true}, {50, 100, false}, {-0.01, 0.01, false}});
  return trials;
}

class PaddingComparison {
 public:
  PaddingComparison(const Engine& engine, TimedContext& timed, const ModelOptions& options, const std::string& dim)
      : engine_(engine), timed_(timed), options_(options), dim_(dim), sizes_(options.buckets.at(dim)) {
    const std::optional<ShapeMap> shapes = shapes_at(sizes_[0]);
    for (const TensorInfo& port : engine.inputs()) {
      if (!shapes || !is_integer(port.dtype) || !has_paddable_dim(port, dim)) continue;
      const double highest = find_highest_integer(port, *shapes);
      highest_[port.name] = highest;
    }
  }

  /// The first difference that is found if that input, which may be "", only ever holds a mask.
  std::optional<std::string> difference(const std::string& mask) {
    const Batcher batcher(engine_, options_.max_batch, {{dim_, {sizes_, mask}}});
    const std::vector<Trial> trials = trials_for(engine_, dim_, mask);
    compared_ = 0;
    for (size_t bucket = 0; bucket < sizes_.size(); ++bucket) {
      // Runs are cheapest in the first bucket, so there each trial gets each length.
      const std::vector<ShapeMap> shapes = shapes_below(bucket);
      const bool is_first = compared_ == 0;
      for (size_t turn = 0; turn < trials.size(); ++turn)
        for (size_t length = 0; length < shapes.size(); ++length)
          if (is_first || length == turn % shapes.size())
            if (auto found = compare(batcher, batcher.prepare(inputs_of(shapes[length], trials[turn], mask))))
              return text("padding {} to {} {}", length_in(shapes[length]), sizes_[bucket], *found);
    }
    if (2 * compared_ < trials.size()) return "too few synthetic inputs could be run both with it and without";
    return std::nullopt;
  }

 private:
  std::optional<std::string> compare(const Batcher& batcher, const Part& part) {
    TensorMap expected;
    TensorMap padded;
    const auto run_both = [&] {
      const std::array parts = {&part};
      expected = timed_.context.run(part.inputs);
      padded = batcher.split(parts, timed_.context.run(batcher.join(parts)), timed_.context)[0];
    };
    if (!part.is_padded || !tolerating_faults(timed_, options_, run_both)) return std::nullopt;
    ++compared_;
    // Other shapes take other kernels, which round otherwise.
    const double tolerance = engine_.precision() == Precision::kFP32 && !has_narrow_ports() ? 1e-3 : 5e-2;
    for (const auto& [name, alone] : expected)
      if (const double error = relative_error(padded.at(name), alone); !(error <= tolerance))
        return text("changes output {}, by a relative error of {:.2g}", quote(name), error);
    return std::nullopt;
  }

  bool has_narrow_ports() const {
    const auto is_narrow = [](const TensorInfo& port) { return is_narrow_float(port.dtype); };
    return std::ranges::any_of(engine_.inputs(), is_narrow) || std::ranges::any_of(engine_.outputs(), is_narrow);
  }

  std::optional<ShapeMap> shapes_at(int64_t length) const {
    // Two items show whether the padding is cut from between them.
    for (DimSizes sizes : {with_batch(engine_, 2), DimSizes()}) {
      sizes[dim_] = length;
      if (std::optional<ShapeMap> shapes = made_up_shapes(engine_, timed_.context, sizes)) return shapes;
    }
    return std::nullopt;
  }

  /// Of the lengths that are padded to a bucket: a short one, one in the middle, and a long one.
  std::vector<ShapeMap> shapes_below(size_t bucket) const {
    const int64_t first = bucket == 0 ? 1 : sizes_[bucket - 1] + 1;
    const int64_t end = sizes_[bucket];
    constexpr int64_t kMostTries = 256;
    std::vector<ShapeMap> found;
    for (const int64_t start : {first + (end - first) / 2, first, end - 1}) {
      std::optional<ShapeMap> shapes;
      for (int64_t length = std::max(start, first); !shapes && length < std::min(end, start + kMostTries); ++length)
        shapes = shapes_at(length);
      if (shapes) found.push_back(*shapes);
    }
    return found;
  }

  int64_t length_in(const ShapeMap& shapes) const {
    for (const TensorInfo& port : engine_.inputs())
      for (size_t axis = 1; axis < port.shape.size(); ++axis)
        if (port.dim_names[axis] == dim_) return shapes.at(port.name)[axis];
    return 1;
  }

  /// Finds how large an integer input may be, since token ids go far higher than segment ids.
  double find_highest_integer(const TensorInfo& port, const ShapeMap& shapes) {
    for (const double highest : {100, 7}) {
      TensorMap inputs = inputs_of(shapes, {0, 1}, "");
      inputs[port.name] = random_tensor(port.dtype, shapes.at(port.name), 0, highest, highest);
      if (tolerating_faults(timed_, options_, [&] { timed_.context.run(inputs); })) return highest;
    }
    return 1;
  }

  Tensor mask_of(const TensorInfo& port, const Ints& shape, const Trial& trial) {
    const Tensor mask = random_tensor(DType::kI64, shape, ++seed_, trial.has_gaps_in_mask ? 0 : 1, 1);
    for (int64_t i = 0; i < mask.element_count(); i += mask.element_count() / shape[0]) mask.elements<int64_t>()[i] = 1;
    return convert(mask, port.dtype);
  }

  TensorMap inputs_of(const ShapeMap& shapes, const Trial& trial, const std::string& mask) {
    TensorMap inputs;
    for (const TensorInfo& port : engine_.inputs()) {
      const Ints& shape = shapes.at(port.name);
      const auto uniform = [&](double low, double high) {
        const double factor = port.name == trial.odd_input ? trial.odd_factor : 1;
        return random_tensor(port.dtype, shape, ++seed_, low * factor, high * factor);
      };
      Tensor& input = inputs[port.name];
      if (port.name == mask) {
        input = mask_of(port, shape, trial);
      } else if (is_float(port.dtype)) {
        input = uniform(trial.low, trial.high);
      } else if (!has_paddable_dim(port, dim_)) {  // It may hold the items' lengths.
        const bool is_length = is_integer(port.dtype) && port.shape.size() == 1 && trial.has_gaps_in_mask;
        input = uniform(1, is_length ? static_cast<double>(length_in(shapes)) : 1);
      } else {
        input = uniform(0, highest_.contains(port.name) ? highest_.at(port.name) : 1);
      }
    }
    return inputs;
  }

  const Engine& engine_;
  TimedContext& timed_;
  const ModelOptions& options_;
  const std::string& dim_;
  const Ints& sizes_;
  std::map<std::string, double> highest_;
  std::uint64_t seed_ = 0;
  size_t compared_ = 0;
};

/// The inputs that could be the mask: those of the lowest rank that have the dimension. A lone float input is data.
std::vector<std::string> possible_masks(const Engine& engine, const std::string& dim) {
  std::vector<TensorInfo> inputs = engine.inputs();
  std::erase_if(inputs, [&](const TensorInfo& port) { return !has_paddable_dim(port, dim); });
  std::ranges::reverse(inputs);  // A mask comes after its data.
  const size_t lowest =
      std::ranges::min(inputs, {}, [](const TensorInfo& port) { return port.shape.size(); }).shape.size();
  std::vector<std::string> names;
  for (const TensorInfo& port : inputs)
    if (!is_float(port.dtype) || (inputs.size() > 1 && port.shape.size() == lowest)) names.push_back(port.name);
  return names;
}

/// Returns the name of the mask that makes padding safe, or "".
std::string compare_padded(const Engine& engine, TimedContext& timed, const ModelOptions& options,
                           const std::string& dim) {
  PaddingComparison comparison(engine, timed, options, dim);
  const std::optional<std::string> difference = comparison.difference("");
  if (!difference) return "";
  for (const std::string& mask : possible_masks(engine, dim))
    if (!comparison.difference(mask)) return mask;
  fail(Code::kInvalidArgument, "{}", *difference);
}

}  // namespace

bool has_paddable_dim(const TensorInfo& input, const std::string& dim) {
  return !input.shape.empty() && std::count(input.dim_names.begin() + 1, input.dim_names.end(), dim) > 0;
}

PaddedDims check_padding(std::string_view model, const Engine& engine, TimedContext& timed,
                         const ModelOptions& options) {
  PaddedDims padding;
  for (const auto& entry : options.buckets) {
    const std::string& dim = entry.first;
    if (std::ranges::none_of(engine.inputs(), [&](const TensorInfo& port) { return has_paddable_dim(port, dim); }))
      continue;
    padding[dim].sizes = entry.second;
    const std::optional<PaddingObstacle> obstacle = obstacle_to_padding(engine, dim);
    if (!obstacle) continue;
    try {
      if (!obstacle->has_mask) fail(Code::kInvalidArgument, "nothing masks the padding, and {}", obstacle->reason);
      padding[dim].mask = compare_padded(engine, timed, options, dim);
    } catch (Error& error) {
      if (error.code() == Code::kInvalidArgument)
        error.add_place(text("{}: --pad {}", model, quote(dim))).add_note("serve this model without --pad");
      throw;
    }
    log(LogLevel::kInfo, "{}: padding {} relies on a mask, and changed no answer on synthetic inputs", model,
        quote(dim));
  }
  return padding;
}

}  // namespace temper::serve
