// The input shapes that an engine was built for, and how they widen when a run does not fit them.
#pragma once

#include <span>
#include <vector>

#include "onnxruntime/graph.h"

namespace temper::ort {

/// A shape for each input. Sizes with one name are equal.
using Signature = std::vector<Shape>;

Signature exact_signature(std::span<const Tensor> inputs);

bool admits(const Signature& signature, std::span<const Tensor> inputs);

/// Opens each size that the inputs contradict. An input of another rank gets its exact shape.
Signature widened(Signature signature, std::span<const Tensor> inputs);

/// Whether some name stands for more than one axis.
bool ties_sizes(const Signature& signature);

/// With the engine's names for the open sizes. It takes those such as "None" to promise nothing.
Signature named_as_in(const Engine& engine, Signature signature);

}  // namespace temper::ort
