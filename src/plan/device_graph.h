// The portable graph as one device is to run it, which is what a plan is made from.
#pragma once

#include "backends/device.h"
#include "passes/rewrite.h"

namespace temper {

/// Quantised GEMMs become GEMMs of bytes, as far as the device has kernels for them.
Graph graph_for_device(Graph portable, const Device& device, RewriteGate gate = {});

/// With `skip_padded_rows`, if the device of that fingerprint has a GEMM that leaves masked rows out.
Graph with_padding_skipped(Graph graph, std::string_view fingerprint, const Bindings& typical, RewriteGate gate = {});

/// For a GPU: each `Dft` as GEMMs, with its matrices folded and its transposes merged.
Graph expand_dfts(Graph graph, RewriteGate gate = {});

}  // namespace temper
