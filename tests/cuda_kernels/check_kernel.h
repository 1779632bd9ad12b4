// Checking a hand-written GPU tactic on a graph whose inputs `w` and `bias`, alone or with a 2 or a 3, are weights.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/checks.h"
#include "testing/run_graph.h"

namespace temper::testing {

struct KernelCase {
  std::string graph;
  /// Empty means those that the tactic proposes.
  std::vector<std::string> configs = {};
  std::vector<Bindings> sizes = {{}};
  std::optional<Tensors> inputs = {};
  std::optional<double> tolerance = {};  ///< As in `GraphCase`.
  bool allow_tf32 = false;
  bool needs_clusters = false;
};

/// Expects the reference's results from each configuration. Without a GPU that can run the tactic, it only compiles
/// them (of those proposed, the first) for Hopper, and marks the test as skipped.
void check_kernel(std::string_view tactic, const KernelCase& options);

/// The graph's first output under the tactic's first choice, or nothing without a GPU that can run it.
std::optional<Tensor> run_kernel(std::string_view tactic, const Graph& graph, const Tensors& inputs, bool allow_tf32,
                                 const std::optional<OverflowPolicy>& overflow = {});

/// The graph's one f16 input is harmless at a magnitude of 0.001, and makes a value within the region overflow at
/// 60,000.
void expect_overflow_reported(std::string_view tactic, std::string_view graph_text);

/// Expects the tactic's first choice to compile for each of those architectures.
void expect_compiles(std::string_view tactic, std::string_view graph, const std::vector<int>& architectures);

/// Why the tactic proposes nothing for the graph's steps and regions.
std::string objection(std::string_view tactic, std::string_view graph, int architecture = 90);

struct Convolution {
  std::string image;  ///< Such as "n,9,11".
  int channels = 0;
  int columns = 0;
  std::string kernel = "3,3";
  std::string window = "pads_before=[1,1], pads_after=[1,1]";
  int groups = 1;
  std::string dtype = "f16";
  std::string op = "conv";

  /// With a bias and a ReLU.
  std::string graph() const;
};

/// A linear layer with a bias, a residual and a GELU.
std::string linear_graph(std::string_view rows, int columns, int depth, std::string_view dtype = "f16");

}  // namespace temper::testing
