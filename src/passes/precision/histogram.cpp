#include "passes/precision/histogram.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace temper {
namespace {

constexpr int kBins = 2048;
constexpr double kPercentileClips = 1e-5;
/// The most that entropy calibration may clip. Flat parts of images repeat single values, which the KL divergence would
/// otherwise resolve by clipping all the large ones.
constexpr double kEntropyClipsAtMost = 1e-4;

int bins_after_clipping(const std::vector<double>& counts, double share) {
  double allowed = share * std::accumulate(counts.begin(), counts.end(), 0.0);
  int kept = kBins;
  while (kept > 1 && (allowed -= counts[kept - 1]) >= 0) --kept;
  return kept;
}

/// The Kullback-Leibler divergence between the first `kept` bins, with the clipped values in the last of them, and the
/// same bins merged into `levels`.
double divergence(const std::vector<double>& counts, int kept, int levels) {
  const double inside = std::accumulate(counts.begin(), counts.begin() + kept, 0.0);
  const double clipped = std::accumulate(counts.begin() + kept, counts.end(), 0.0);
  if (counts[kept - 1] == 0 && clipped > 0) return std::numeric_limits<double>::infinity();
  double sum = 0;
  for (int level = 0; level < levels; ++level) {
    const auto first = counts.begin() + level * kept / levels;
    const auto end = counts.begin() + (level + 1) * kept / levels;
    const auto filled = static_cast<double>(std::count_if(first, end, [](double count) { return count > 0; }));
    const double merged = std::accumulate(first, end, 0.0) / filled / inside;
    for (auto bin = first; bin != end; ++bin) {
      const double actual = (*bin + (bin + 1 == counts.begin() + kept ? clipped : 0)) / (inside + clipped);
      if (*bin > 0) sum += actual * std::log(actual / merged);
    }
  }
  return sum;
}

int bins_with_least_divergence(std::vector<double> counts, int levels) {
  const int fewest = std::max(levels, bins_after_clipping(counts, kEntropyClipsAtMost));
  // The zeros after a ReLU are exact at any threshold, and would outweigh all else.
  counts[0] = counts[1];
  int best = kBins;
  double least = divergence(counts, kBins, levels);
  for (int kept = kBins - 1; kept >= fewest; --kept) {
    if (const double found = divergence(counts, kept, levels); found < least) {
      least = found;
      best = kept;
    }
  }
  return best;
}

}  // namespace

Histogram::Histogram(double peak) : peak_(peak), counts_(kBins, 0) {}

void Histogram::add(double magnitude) {
  const double bin = magnitude / peak_ * kBins;
  ++counts_[bin < kBins - 1 ? static_cast<int>(bin) : kBins - 1];
}

double Histogram::threshold(CalibrationMethod method, int levels) const {
  if (method == CalibrationMethod::kMinMax) return peak_;
  const int kept = method == CalibrationMethod::kPercentile ? bins_after_clipping(counts_, kPercentileClips)
                                                            : bins_with_least_divergence(counts_, levels);
  return peak_ * kept / kBins;
}

}  // namespace temper
