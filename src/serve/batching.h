// Joining requests along their first axis, padding them, and taking their results apart again.
#pragma once

#include <span>
#include <vector>

#include "serve/options.h"
#include "temper/engine.h"

namespace temper::serve {

/// A request as batching sees it.
struct Item {
  TensorMap inputs;
  ShapeMap output_shapes;  ///< For its inputs as they are.
  /// The inputs' shapes after padding, with 0 for the first axis. Items with equal ones can share a batch.
  ShapeMap padded_shapes;
  std::int64_t count = 0;  ///< Along the first axis. 0 if the item must run alone.
};

ShapeMap shapes_of(const TensorMap& tensors);

/// Fills in `padded_shapes` and `count`.
void prepare_for_batching(Item& item, const Engine& engine, const ModelOptions& options);

/// The first axis has `count` entries; those beyond the items' own are zeros.
TensorMap join_inputs(std::span<const Item* const> items, std::int64_t count);
/// For each item, views of the batch's outputs.
std::vector<TensorMap> split_outputs(std::span<const Item* const> items, const TensorMap& outputs);

}  // namespace temper::serve
