// Seeded random graphs with dynamic sizes, for property tests, and how to compare their results.
//
// Values stay of moderate size, and only exact values reach an operator that jumps, so that rounding differently never
// changes a result by much.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "ir/reference/evaluate.h"

namespace temper::testing {

struct RandomGraph {
  Graph graph;
  std::vector<Bindings> sizes;  ///< Values for its symbols: ordinary ones first, then extremes.
};

/// Whether tensors have up to about a thousand elements, or a hundred thousand.
enum class Extent : bool { kSmall, kLarge };

/// The same for every run of one build.
RandomGraph random_graph(std::uint64_t seed, Extent extent = Extent::kSmall);

/// Floats are in [-1, 1) and integers in [0, 7].
Tensors random_inputs(const Graph& graph, const Bindings& sizes, std::uint64_t seed);

/// `0..count`, or the range that the environment gives as `TEMPER_TEST_SEEDS=first:count`.
std::vector<std::uint64_t> seeds_to_try(int count);

/// For `is_close`, from the narrowest float that the graph computes in.
double tolerance_for(const Graph& graph);

/// Integers must be equal. Floats may differ by `tolerance` times the largest finite magnitude, or 1 if that is more.
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance);

}  // namespace temper::testing
