// On a CPU, the activations of a batch of large images leave the caches between one layer and the next, where those of
// one image would stay. So stretches of such layers become a loop over the batch. Layers that are mostly weights still
// take the whole batch at once.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace temper {

/// `sizes` has every symbol of the inputs. Nothing if no stretch gains.
std::optional<Graph> split_batch(const Graph& graph, const Bindings& sizes, int threads);

}  // namespace temper
