// Checking the caller's tensors against a graph's inputs and outputs. Faults throw `kInvalidArgument`.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace temper {

/// Gives the inputs' symbols their values, checking each size against its type, its bounds and the other inputs.
/// Allocates nothing when `bindings` has those symbols already.
void bind_inputs(const Graph& graph, const std::function<const Ints&(size_t input)>& shape_of, Bindings& bindings);

void check_dtype(const Graph& graph, const Port& port, const Tensor& tensor, std::string_view role);
/// A tensor must be on the host or on `device`.
void check_location(const Port& port, const Tensor& tensor, Location device, std::string_view role);
void check_output_shape(const Graph& graph, const Port& port, const Tensor& tensor, const Bindings& bindings);

}  // namespace temper
