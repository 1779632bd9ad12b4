#include <cmath>
#include <cstdlib>
#include <numeric>

#include "random_graph/random_graph.h"
#include "support/tensors.h"

namespace temper::testing {

Tensors random_inputs(const Graph& graph, const Bindings& sizes, std::uint64_t seed) {
  Tensors inputs;
  for (const TensorType& type : graph.input_types()) {
    const double high = is_integer(type.dtype) ? 7 : 1;
    inputs.push_back(random_tensor(type.dtype, evaluate(type.shape, sizes), seed * 100 + inputs.size(),
                                   is_float(type.dtype) ? -1 : 0, high));
  }
  return inputs;
}

std::vector<std::uint64_t> seeds_to_try(int count) {
  std::uint64_t first = 0;
  if (const char* range = std::getenv("TEMPER_TEST_SEEDS")) {
    const std::string setting = range;
    first = std::stoull(setting);
    count = std::stoi(setting.substr(setting.find(':') + 1));
  }
  std::vector<std::uint64_t> seeds(count);
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

double tolerance_for(const Graph& graph) {
  double tolerance = 1e-4;
  for (const ValueInfo& value : graph.values) {
    if (value.type.dtype == DType::kF16) tolerance = std::max(tolerance, 1e-2);
    if (value.type.dtype == DType::kBF16) tolerance = std::max(tolerance, 5e-2);
  }
  return tolerance;
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (type_of(actual) != type_of(expected)) {
    return ::testing::AssertionFailure() << text("got {}, but expected {}", type_of(actual), type_of(expected));
  }
  const std::vector<double> got = to_doubles(actual);
  const std::vector<double> wanted = to_doubles(expected);
  double scale = 1;
  for (const double value : wanted) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const double allowed = is_float(expected.dtype()) ? tolerance * scale : 0;
  for (size_t at = 0; at < got.size(); ++at) {
    const bool agrees = got[at] == wanted[at] || std::abs(got[at] - wanted[at]) <= allowed ||
                        (std::isnan(got[at]) && std::isnan(wanted[at]));
    if (agrees) continue;
    return ::testing::AssertionFailure() << text("element {} of {} is {}, but should be {}", at, type_of(actual),
                                                 got[at], wanted[at]);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace temper::testing
