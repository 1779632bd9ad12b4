#include "cli/trtexec/accuracy.h"

#include <cmath>
#include <numeric>

#include "cli/trtexec/ports.h"
#include "cli/trtexec/preparation.h"
#include "support/log.h"
#include "support/ports.h"
#include "support/tensors.h"

namespace temper::cli {

AccuracyCheck::AccuracyCheck(const Flags& flags)
    : pairs_(flags.groups("refPair")),
      algorithm_(flags.choice("accuracyAlgorithm", "l0|l1|l2|lInf|cos")),
      threshold_(flags.number("accuracyThreshold", 0)),
      absolute_tolerance_(flags.number("atol", 1e-5)),
      relative_tolerance_(flags.number("rtol", 1e-5)) {
  if (!flags.has("loadRefOutputs")) return;
  if (threshold_ <= 0) throw UsageError("--loadRefOutputs needs an --accuracyThreshold above zero");
  if (flags.has("skipInference") || flags.has("buildOnly")) throw UsageError("--loadRefOutputs needs inference");
  size_t paired_count = 0;
  for (const Flags& pair : pairs_) paired_count += pair.has("loadRefOutputs") ? 1 : 0;
  if (paired_count != flags.all("loadRefOutputs").size())
    throw UsageError("each --loadRefOutputs of several comes after a --refPair=N of its own");
}

double AccuracyCheck::loss(const std::vector<double>& actual, const std::vector<double>& expected) const {
  if (algorithm_ == "cos") {
    const auto dot = [](const auto& a, const auto& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    const double lengths = std::sqrt(dot(actual, actual) * dot(expected, expected));
    return lengths == 0 ? 1 : 1 - dot(actual, expected) / lengths;
  }
  const auto count = static_cast<double>(actual.size());
  double misses = 0, mean = 0, mean_square = 0, largest = 0;
  for (size_t index = 0; index < actual.size(); ++index) {
    const double error = actual[index] == expected[index] ? 0 : std::abs(actual[index] - expected[index]);
    misses += error <= absolute_tolerance_ + relative_tolerance_ * std::abs(expected[index]) ? 0 : 1;
    mean += error / count;
    mean_square += error * error / count;
    if (std::isnan(error) || error > largest) largest = error;
  }
  if (algorithm_ == "l0") return misses / std::max(count, 1.0);
  return algorithm_ == "l1" ? mean : algorithm_ == "l2" ? mean_square : largest;
}

void AccuracyCheck::run(const Engine& engine, const TensorMap& inputs) const {
  std::vector<std::string> failures;
  for (size_t index = 0; index < pairs_.size(); ++index) {
    if (!pairs_[index].has("loadRefOutputs")) continue;
    const TensorMap outputs = engine.run(with_loaded_inputs(pairs_[index], engine, inputs));
    for (const auto& [name, path] : pairs_[index].named_values("loadRefOutputs")) {
      const TensorInfo& port = port_named(engine.outputs(), name, "output");
      const Tensor& actual = outputs.at(name);
      const double value =
          loss(to_doubles(actual.dense()), to_doubles(read_raw_tensor(path, port, actual.shape()).dense()));
      const std::string subject = text("output {} of pair {}", quote(name), index);
      log(LogLevel::kInfo, "Accuracy loss ({}) of {}: {:g}", algorithm_, subject, value);
      if (!(value <= threshold_)) failures.push_back(subject);
    }
  }
  if (!failures.empty())
    fail(Code::kInvalidArgument, "the accuracy loss is above --accuracyThreshold={} for {}", threshold_,
         join(failures, ", "));
}

}  // namespace temper::cli
