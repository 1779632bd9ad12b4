#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/operators.h"
#include "support/tensors.h"

namespace temper::reference {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// Advances one hidden unit. Its gates, and its states, are `hidden` apart.
void advance_unit(RecurrentCell cell, const double* x, const double* r, const float* last, float* next,
                  int64_t hidden) {
  const auto sum = [&](int gate) { return x[gate * hidden] + r[gate * hidden]; };
  double h = 0;
  if (cell == RecurrentCell::kLstm) {
    const double c = logistic(sum(2)) * last[hidden] + logistic(sum(0)) * std::tanh(sum(3));
    next[hidden] = static_cast<float>(c);
    h = logistic(sum(1)) * std::tanh(c);
  } else if (cell == RecurrentCell::kGru) {
    const double z = logistic(sum(0));
    h = (1 - z) * std::tanh(x[2 * hidden] + logistic(sum(1)) * r[2 * hidden]) + z * last[0];
  } else {
    h = cell == RecurrentCell::kTanh ? std::tanh(sum(0)) : std::max(sum(0), 0.0);
  }
  next[0] = static_cast<float>(h);
}

}  // namespace

void compute(const Recurrence& op, const Call& call) {
  const std::vector<double> x = to_doubles(call.inputs[0]);
  const std::vector<double> weights = to_doubles(call.inputs[1]);
  const std::vector<double> bias = to_doubles(call.inputs[2]);
  const int64_t batch = call.out.shape()[1];
  const int64_t hidden = call.inputs[1].shape()[1];
  const int64_t width = hidden * op.gate_count();
  const int64_t state_size = hidden * op.state_count();
  std::vector<double> r(width);
  for (int64_t row = 0; row < call.out.shape()[0] * batch; ++row) {
    float* const next = static_cast<float*>(call.out.data()) + row * state_size;
    const float* const last =
        row < batch ? static_cast<const float*>(call.inputs[3].data()) + row * state_size : next - batch * state_size;
    for (int64_t i = 0; i < width; ++i) r[i] = std::inner_product(last, last + hidden, &weights[i * hidden], bias[i]);
    for (int64_t i = 0; i < hidden; ++i) advance_unit(op.cell, &x[row * width + i], &r[i], last + i, next + i, hidden);
  }
}

}  // namespace temper::reference
