// Joining requests along their first axis, padding them, splitting large ones, and taking their results apart again.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "temper/engine.h"

namespace temper::serve {

/// How a named dimension is padded.
struct PaddedDim {
  std::vector<std::int64_t> sizes;  ///< Ascending.
  /// The mask input, if padding is only safe because of one. A request is then padded only if `is_mask` accepts it.
  std::string mask;
};
using PaddedDims = std::map<std::string, PaddedDim>;

/// A request as batching sees it.
struct Part {
  TensorMap inputs;
  /// The inputs' shapes after padding, with 0 for the first axis. Parts with equal ones can share a batch.
  ShapeMap padded_shapes;
  bool is_padded = false;
  bool needs_pieces = false;  ///< The engine takes such items, but not that many of them.
  std::int64_t count = 0;     ///< Its items. 0 if it must run as it is, and alone.
  std::int64_t capacity = 0;  ///< The most items in a batch of such parts.
};
using Parts = std::span<const Part* const>;

/// For an engine whose items are proved to be independent. It is immutable.
class Batcher {
 public:
  Batcher(const Engine& engine, std::int64_t max_batch, PaddedDims padding = {});

  /// The most items in a batch of any shape.
  std::int64_t limit() const;
  Part prepare(TensorMap inputs) const;

  /// The inputs of one run.
  TensorMap join(Parts parts) const;
  /// For each part, views of that run's outputs.
  std::vector<TensorMap> split(Parts parts, const TensorMap& outputs, Context& context) const;

  /// Hands `run` one piece after another, each unpadded and of a size that can be joined, and gathers their outputs.
  TensorMap run_in_pieces(const Part& whole, const std::function<TensorMap(const Part&)>& run) const;

 private:
  /// The sizes of a batch that each profile allows for inputs of these shapes.
  std::vector<Range> batch_ranges(const ShapeMap& shapes) const;
  std::int64_t run_size(const ShapeMap& shapes, std::int64_t count) const;
  ShapeMap padded_shapes(const TensorMap& inputs) const;

  Engine engine_;
  bool is_on_gpu_;
  std::int64_t max_batch_;
  PaddedDims padding_;
};

/// Whether each element is 0 or at least 1, and each item has one that is not 0. Where a mask hides every position, a
/// softmax spreads its weight over all of them, and the padded ones too.
bool is_mask(const Tensor& tensor);

}  // namespace temper::serve
