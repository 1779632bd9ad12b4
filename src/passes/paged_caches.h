// Giving each `SequenceAttention` its KV cache, and fitting those to a device.
#pragma once

#include "ir/ops/paged_attention.h"
#include "passes/rewrite.h"
#include "passes/states.h"

namespace temper {

/// For a graph that is optimised already, and has its other states. It adds the slot of the block table, and then two
/// pools for each attention. The table's output is empty, and its first size is the number of tokens in a run.
Graph with_paged_caches(Graph graph, States& states, RewriteGate gate = {});

/// How a device arranges each block. Only its kernels and `runtime/kv_cache.h` look inside one, so the pools of a plan
/// have the shapes of the portable graph's whatever this is.
PoolLayout pool_layout_on(Location device);

/// Gives each `PagedAttention` the layout of the device's tactic, or decomposes one whose heads are too wide for it.
Graph lower_paged_attention(Graph portable, Location device);

}  // namespace temper
