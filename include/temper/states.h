// Letting many sequences take turns on one context, as a server does. A context that never runs has no activations, so
// it is the cheapest place for a sequence's states to wait.
#pragma once

#include <cstdint>

#include "temper/engine.h"

namespace temper {

/// Exchanges all the states of two contexts of one engine, without a copy. A paged KV cache goes with them.
TEMPER_API void swap_states(Context& a, Context& b);

/// What the context's states will take on the device after a run on inputs of these shapes.
TEMPER_API std::int64_t state_memory_bytes(Context& context, const ShapeMap& inputs);

}  // namespace temper
