// What the tools need to know of an engine that computes in 8 bits.
#pragma once

#include "ir/graph.h"
#include "temper/engine.h"

namespace temper {

/// In the metadata of an engine whose ranges were measured on made-up inputs. Plans and refits keep it.
inline constexpr const char* kUncalibratedKey = "temper.uncalibrated";

bool is_quantized(const Graph& graph);

/// Throws for such an engine, whose times are true and whose outputs are not.
void require_calibrated(const Engine& engine);

}  // namespace temper
