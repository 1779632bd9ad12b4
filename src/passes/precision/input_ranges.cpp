#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "passes/patterns.h"
#include "passes/precision/histogram.h"
#include "passes/precision/probes.h"
#include "passes/precision/quantization.h"
#include "passes/weights.h"

namespace temper {
namespace {

/// A first or depthwise layer has too few input channels to be faster in INT8, and is the most sensitive to it.
constexpr int64_t kLeastChannels = 8;
/// How many elements of each tensor in each sample go into the histogram. Extremes and means are over all elements.
constexpr int64_t kHistogramElements = 1 << 18;
constexpr int kSteps = 255;
/// SmoothQuant's alpha. MiniLM's embeddings keep a cosine of 0.989 at 0.5, 0.999 at 0.75, and 0.995 at 1.
constexpr float kMovedShare = 0.75F;
/// Channel equalisation needs this many rows. Fewer say too little about each channel, as when a classifier has seen
/// one row from each of a few images.
constexpr int64_t kLeastEvenedRows = 16;

enum ProbeOutput : std::uint8_t { kLows, kHighs, kMeans, kSomeRows };

Values summarise_channels(Builder& b, Value x) {
  const int64_t channels = x.shape().back().value();
  const Dim count = element_count(Shape(x.shape().begin(), x.shape().end() - 1));
  const Value rows = b.reshape(x, {count, channels});
  const Dim step = floor_div(count * channels, kHistogramElements) + 1;
  return {b.reduce(Combine::kMin, rows, {0}), b.reduce(Combine::kMax, rows, {0}), b.mean(rows, {0}),
          b.slice(rows, 0, 0, ceil_div(count, step), step)};
}

/// What the samples show about the input of one GEMM.
class InputStatistics {
 public:
  InputStatistics(const Graph& graph, const Node& node)
      : node_(&node),
        weights_(*graph.constant(node.inputs[1])),
        lows_(graph.type(node.inputs[0]).shape.back().value(), std::numeric_limits<float>::infinity()),
        highs_(lows_.size(), -std::numeric_limits<float>::infinity()),
        sums_(lows_.size(), 0) {}

  const Node& node() const { return *node_; }

  void add_extremes(const Tensor* probe) {
    if (probe[kSomeRows].element_count() == 0) return;
    ++sample_count_;
    row_count_ += probe[kSomeRows].shape().front();
    for (std::size_t c = 0; c < lows_.size(); ++c) {
      lows_[c] = std::min(lows_[c], probe[kLows].elements<float>()[c]);
      highs_[c] = std::max(highs_[c], probe[kHighs].elements<float>()[c]);
      sums_[c] += probe[kMeans].elements<float>()[c];
    }
  }

  /// False if the input was always empty, or was not finite.
  bool finish_extremes() {
    if (sample_count_ == 0 || !std::all_of(sums_.begin(), sums_.end(), [](double sum) { return std::isfinite(sum); })) {
      return false;
    }
    for (const double sum : sums_) plan_.means.push_back(static_cast<float>(sum / sample_count_));
    if (node_->op.is<MatMul>() && row_count_ >= kLeastEvenedRows) even_out_channels();
    for (std::size_t c = 0; c < lows_.size(); ++c) {
      low_ = std::min(low_, transformed(lows_[c], c));
      high_ = std::max(high_, transformed(highs_[c], c));
    }
    histogram_.emplace(std::max(-low_, high_));
    return true;
  }

  void add_to_histogram(const Tensor* probe) {
    const std::span<const float> elements = probe[kSomeRows].elements<const float>();
    for (std::size_t row = 0; row < elements.size(); row += lows_.size()) {
      for (std::size_t c = 0; c < lows_.size(); ++c) histogram_->add(std::abs(transformed(elements[row + c], c)));
    }
  }

  InputQuantization finish(CalibrationMethod method) {
    const double threshold = histogram_->threshold(method, low_ < 0 ? kSteps / 2 : kSteps);
    const double low = std::max(low_, -threshold);
    const double width = std::min(high_, threshold) - low;
    plan_.scale = width > kSteps * static_cast<double>(std::numeric_limits<float>::min()) ? width / kSteps : 1;
    plan_.zero_point = static_cast<int>(std::lround(-low / plan_.scale));
    return plan_;
  }

 private:
  double transformed(float x, std::size_t channel) const {
    return plan_.factors.empty() ? x : (x - plan_.centres[channel]) * plan_.factors[channel];
  }

  /// Moves part of each channel's range into its column of weights, as SmoothQuant does.
  void even_out_channels() {
    plan_.centres = plan_.means;
    std::vector<float> spreads;
    for (std::size_t c = 0; c < lows_.size(); ++c) {
      spreads.push_back(std::max(highs_[c] - plan_.centres[c], plan_.centres[c] - lows_[c]));
    }
    const std::vector<float> columns = column_peaks(weights_);
    // A channel that was small in the samples may be larger in other inputs, so it gets at least a typical range.
    const auto at_least_typical = [](std::vector<float> values) {
      std::vector<float> sorted = values;
      const auto middle = sorted.begin() + std::ssize(sorted) / 2;
      std::nth_element(sorted.begin(), middle, sorted.end());
      const float least = std::max({*middle, *std::max_element(middle, sorted.end()) * 1e-3F, 1e-12F});
      for (float& value : values) value = std::max(value, least);
      return values;
    };
    const std::vector<float> ranges = at_least_typical(spreads);
    const std::vector<float> weights = at_least_typical(columns);
    for (std::size_t c = 0; c < ranges.size(); ++c) {
      plan_.factors.push_back(std::pow(weights[c], 1 - kMovedShare) / std::pow(ranges[c], kMovedShare));
    }
  }

  const Node* node_;
  Tensor weights_;
  std::vector<float> lows_;
  std::vector<float> highs_;
  std::vector<double> sums_;
  int sample_count_ = 0;
  int64_t row_count_ = 0;
  double low_ = 0;
  double high_ = 0;
  std::optional<Histogram> histogram_;
  InputQuantization plan_;
};

}  // namespace

bool suits_quantization(const Graph& graph, const Node& gemm) {
  const Tensor* weights = graph.constant(gemm.inputs[1]);
  return weights != nullptr && weights->dtype() == DType::kF32 && weights->element_count() > 0 &&
         weights->shape().back() >= kLeastChannels && graph.constant(gemm.inputs[0]) == nullptr &&
         graph.type(gemm.inputs[0]).shape.back().is_constant() &&
         (gemm.op.is<Conv>() || (gemm.op.is<MatMul>() && weights->rank() == 2)) && is_all_finite(*weights);
}

QuantizationPlan calibrate_inputs(const Graph& graph, const Samples& samples, CalibrationMethod method) {
  QuantizationPlan plan;
  std::map<int, InputStatistics> statistics;  // By the GEMM's place in the plan.
  std::vector<bool> is_probed(graph.values.size(), false);
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    if (suits_quantization(graph, node)) {
      statistics.try_emplace(count_of(plan), graph, node);
      is_probed[node.inputs[0]] = true;
    }
    plan.emplace_back();
  }
  if (statistics.empty()) return plan;

  const ProbedGraph probed = with_probes(
      graph, [&](Builder& b, ValueId id, Value x) { return is_probed[id] ? summarise_channels(b, x) : Values{}; });
  const auto feed = [&](std::string_view stage, void (InputStatistics::*add)(const Tensor*)) {
    samples.for_each(probed.graph, stage, [&](const Tensors& outputs) {
      for (auto& [place, input] : statistics) (input.*add)(&outputs[probed.first_output[input.node().inputs[0]]]);
    });
  };
  feed("calibrating ranges", &InputStatistics::add_extremes);
  for (auto entry = statistics.begin(); entry != statistics.end();) {
    entry = entry->second.finish_extremes() ? std::next(entry) : statistics.erase(entry);
  }
  if (method != CalibrationMethod::kMinMax) feed("calibrating histograms", &InputStatistics::add_to_histogram);
  for (auto& [place, input] : statistics) plan[place] = input.finish(method);
  return plan;
}

}  // namespace temper
