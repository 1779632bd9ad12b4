// The portable graph as one device is to run it, which is what a plan is made from.
#pragma once

#include "backends/device.h"
#include "passes/rewrite.h"

namespace temper {

/// Quantised GEMMs become GEMMs of bytes, as far as the device has kernels for them.
Graph graph_for_device(Graph portable, const Device& device, RewriteGate gate = {});

/// For a GPU: each `Dft` as GEMMs, with its matrices folded and its transposes merged.
Graph expand_dfts(Graph graph, RewriteGate gate = {});

}  // namespace temper
