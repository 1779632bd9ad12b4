#include "compiler/profiles.h"

#include <algorithm>

#include "import/input_shapes.h"
#include "support/boundary.h"
#include "support/ports.h"

namespace temper {
namespace {

using Shapes = std::map<std::string, Shape>;
/// What each profile says of one dimension.
using RangeInEach = std::vector<std::optional<Range>>;

void check_range(const Range& range, std::string_view subject) {
  if (range.min < 0 || range.min > range.opt || range.opt > range.max)
    fail(Code::kInvalidArgument, "{} is given {}, but needs 0 <= min <= opt <= max", subject, range_text(range));
}

Dim spanning(const std::string& name, const RangeInEach& ranges) {
  Interval bounds{Interval::kHighest, 0};
  for (const std::optional<Range>& range : ranges) {
    bounds.min = std::min(bounds.min, range ? range->min : 0);
    bounds.max = std::max(bounds.max, range ? range->max : Interval::kHighest);
  }
  return bounds.min == bounds.max ? Dim(bounds.min) : Dim::symbol(name, bounds);
}

/// The model's own input shapes, whose names say which dimensions go together. Some models cannot be read without
/// being given shapes; any other fault shows again when the model is imported for real.
Shapes declared_shapes(const Importer& import, const ImportOptions& options) {
  try {
    const Graph graph = import(options).graph;
    Shapes shapes;
    for (const Port& input : graph.inputs) shapes[input.name] = graph.type(input.value).shape;
    return shapes;
  } catch (const Error&) {
    return {};
  }
}

class Resolver {
 public:
  explicit Resolver(const std::vector<Profile>& profiles) : profiles_(profiles) {
    for (size_t index = 0; index < profiles.size(); ++index) {
      for (const auto& [name, range] : profiles[index].dims) {
        check_range(range, text("dimension {}", quote(name)));
        symbols_.try_emplace(name, profiles.size()).first->second[index] = range;
      }
      for (const auto& [input, shape] : profiles[index].shapes) add_shape(index, input, shape);
    }
  }

  void fill(ImportOptions& options, const Importer& import) {
    Shapes declared = some_axis_varies() ? declared_shapes(import, options) : Shapes();
    for (const auto& [name, ranges] : symbols_) options.named_dims[name] = Dim::symbol(name);
    for (const auto& [input, axes] : axes_) options.input_shapes[input] = name_axes(input, axes, declared[input]);
    // Only now are all the ranges of each symbol known.
    for (auto& [name, dim] : options.named_dims) give_range(dim);
    for (auto& [input, shape] : options.input_shapes)
      for (Dim& dim : shape) give_range(dim);
  }

  std::vector<SymbolRanges> symbol_ranges() const {
    std::vector<SymbolRanges> result(std::max<size_t>(profiles_.size(), 1));
    for (const auto& [name, ranges] : symbols_) {
      if (spanning(name, ranges).is_constant()) continue;
      for (size_t index = 0; index < ranges.size(); ++index)
        if (ranges[index]) result[index][name] = *ranges[index];
    }
    return result;
  }

 private:
  void add_shape(size_t profile, const std::string& input, const std::vector<Range>& shape) {
    auto& axes = axes_.try_emplace(input, shape.size(), RangeInEach(profiles_.size())).first->second;
    if (axes.size() != shape.size())
      fail(Code::kInvalidArgument, "input {} has rank {} in one profile and {} in another", quote(input), axes.size(),
           shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      check_range(shape[axis], text("axis {} of input {}", axis, quote(input)));
      axes[axis][profile] = shape[axis];
    }
  }

  bool some_axis_varies() const {
    for (const auto& [input, axes] : axes_)
      for (const RangeInEach& ranges : axes)
        if (!spanning(input, ranges).is_constant()) return true;
    return false;
  }

  /// Makes each axis a symbol: the one that the model has there if the ranges agree, so that inputs which share a
  /// dimension go on sharing it, and otherwise a new one.
  Shape name_axes(const std::string& input, const std::vector<RangeInEach>& axes, Shape shape) {
    if (shape.size() != axes.size()) shape.assign(axes.size(), Dim(0));
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Atom* symbol = shape[axis].as_symbol();
      if (symbol != nullptr && merge(symbol->name, axes[axis])) continue;
      std::string name = axis_name(input, static_cast<int64_t>(axis));
      while (!merge(name, axes[axis])) name += '_';
      shape[axis] = Dim::symbol(name);
    }
    return shape;
  }

  bool merge(const std::string& name, const RangeInEach& ranges) {
    RangeInEach merged = symbols_.try_emplace(name, ranges).first->second;
    for (size_t index = 0; index < ranges.size(); ++index) {
      if (!merged[index]) merged[index] = ranges[index];
      if (ranges[index] && merged[index] != ranges[index]) return false;
    }
    symbols_[name] = std::move(merged);
    return true;
  }

  void give_range(Dim& dim) const {
    const std::string name = dim.as_symbol()->name;
    dim = spanning(name, symbols_.at(name));
  }

  const std::vector<Profile>& profiles_;
  std::map<std::string, RangeInEach> symbols_;
  std::map<std::string, std::vector<RangeInEach>> axes_;  // By input.
};

}  // namespace

ProfiledModel import_with_profiles(const Importer& import, ImportOptions options,
                                   const std::vector<Profile>& profiles) {
  Resolver resolver(profiles);
  resolver.fill(options, import);
  return {import(options), resolver.symbol_ranges()};
}

}  // namespace temper
