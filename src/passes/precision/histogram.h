// Choosing where to clip a tensor that is to be quantised.
#pragma once

#include <vector>

#include "temper/options.h"

namespace temper {

/// Counts magnitudes from zero up to a known peak.
class Histogram {
 public:
  explicit Histogram(double peak);

  void add(double magnitude);
  /// The magnitude beyond which values should saturate, if there are that many levels below it.
  double threshold(CalibrationMethod method, int levels) const;

 private:
  double peak_;
  std::vector<double> counts_;
};

}  // namespace temper
