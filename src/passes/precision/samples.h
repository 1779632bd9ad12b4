// Learning about a graph by running it on sample inputs. The passes know no back end, so the caller lends one.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ir/reference/evaluate.h"
#include "passes/precision/sample_list.h"

namespace temper {

/// Runs one graph on dense host tensors of its input types. The results are dense and on the host.
using Runner = std::function<Tensors(const Tensors& inputs)>;
using MakeRunner = std::function<Runner(const Graph& graph)>;

/// A runner that uses the reference evaluator.
Runner reference_runner(const Graph& graph);

/// `inputs`, with each float converted to the type that `graph` takes.
Tensors as_inputs_of(const Graph& graph, Tensors inputs);

struct Samples {
  SampleList inputs;       ///< Each in the order and the layouts of the optimised graph's inputs.
  std::uint64_t hash = 0;  ///< Of the samples as they were given.
  MakeRunner make_runner = reference_runner;
  /// May throw to stop.
  std::function<void(std::string_view stage, int done, int total)> progress = [](std::string_view, int, int) {};

  /// Hands the outputs for each sample to `use`. Progress is reported under `stage`, if there is one.
  void for_each(const Graph& graph, std::string_view stage, const std::function<void(const Tensors&)>& use) const;
  /// The same, collected.
  SampleList run(const Graph& graph, std::string_view stage) const;
};

}  // namespace temper
