// The primitive behind recurrent layers: the part of one that must go step by step.
#pragma once

#include "ir/op.h"

namespace temper {

/// How the next states follow from the input `x` and the projection `r = h * weights' + bias`, both cut into gates.
enum class RecurrentCell : std::uint8_t {
  kTanh,  ///< `h = tanh(x + r)`
  kRelu,  ///< `h = max(x + r, 0)`
  /// Gates z, s and n: `h = (1 - z) * tanh(x_n + s * r_n) + z * h`, where z and s are `sigmoid(x + r)`.
  kGru,
  /// Gates i, o, f and g, and states h and c: `c = f * c + i * tanh(x_g + r_g)` and `h = o * tanh(c)`, where i, o and f
  /// are `sigmoid(x + r)`.
  kLstm,
};
std::span<const std::string_view> enum_names(RecurrentCell);

/// Inputs, all f32: x [steps, batch, gates * hidden], weights [gates * hidden, hidden], bias [gates * hidden], and the
/// first states [batch, states * hidden]. The result is the states after each step, [steps, batch, states * hidden].
/// `hidden` is fixed and positive.
struct Recurrence {
  static constexpr std::string_view kName = "recurrence";
  RecurrentCell cell = RecurrentCell::kLstm;

  int gate_count() const { return cell == RecurrentCell::kLstm ? 4 : cell == RecurrentCell::kGru ? 3 : 1; }
  int state_count() const { return cell == RecurrentCell::kLstm ? 2 : 1; }

  static void fields(auto& self, auto&& visit) { visit("cell", self.cell); }
  Types infer(Inference& in) const;
};

}  // namespace temper
