// Three plugins, from the least work to the most.
#include <temper/plugin.h>

#include <algorithm>
#include <sstream>

using temper::plugin::Call;
using temper::plugin::Fields;
using temper::plugin::Size;
using temper::plugin::Types;

namespace {

void require_floats(const Types& inputs, std::size_t rank) {
  if (inputs.size() != 1 || inputs[0].dtype != "f32" || inputs[0].shape.size() != rank) {
    throw std::invalid_argument("it takes one f32 tensor of rank " + std::to_string(rank));
  }
}

/// An expansion runs on every device, fuses with its neighbours, and is not needed to load the engine.
struct ScaledSwish {
  static constexpr auto kName = "ScaledSwish";
  static constexpr auto kVersion = "1";
  double beta = 1;

  void fields(Fields& fields) { fields("beta", beta); }

  std::string expand(const Types& /*inputs*/) const {
    std::ostringstream graph;
    graph.precision(9);
    graph << "return mul(x0, sigmoid(mul(x0, " << beta << ")))";
    return graph.str();
  }
};

/// The median of each `width` neighbours in each row. Its output's size follows from the input's, which may be dynamic.
struct MedianFilter {
  static constexpr auto kName = "MedianFilter";
  static constexpr auto kVersion = "1";
  std::int64_t width = 0;

  void fields(Fields& fields) { fields.required("width", width); }

  Types infer(const Types& inputs) const {
    require_floats(inputs, 2);
    if (width < 1 || width % 2 == 0) throw std::invalid_argument("width must be odd");
    return {{"f32", {inputs[0].shape[0], inputs[0].shape[1] - width + 1}}};
  }

  void run_cpu(Call& call) const {
    const auto x = call.input<float>(0);
    const auto y = call.output<float>(0);
    auto* window = static_cast<float*>(call.workspace(width * static_cast<std::int64_t>(sizeof(float))));
    for (std::int64_t row = 0; row < y.shape[0]; ++row) {
      for (std::int64_t column = 0; column < y.shape[1]; ++column) {
        std::copy_n(&x.elements[row * x.shape[1] + column], width, window);
        std::nth_element(window, window + width / 2, window + width);
        y.elements[row * y.shape[1] + column] = window[width / 2];
      }
    }
  }
};

/// The elements of a vector that are above a threshold: only a run can tell how many there are.
struct KeepAbove {
  static constexpr auto kName = "KeepAbove";
  static constexpr auto kVersion = "1";
  float threshold = 0;

  void fields(Fields& fields) { fields("threshold", threshold); }

  static Types infer(const Types& inputs) {
    require_floats(inputs, 1);
    return {{"f32", {Size::from_data()}}};
  }

  void run_cpu(Call& call) const {
    const auto x = call.input<float>(0).elements;
    const auto is_kept = [this](float value) { return value > threshold; };
    const auto y = call.output<float>(0, {std::count_if(x.begin(), x.end(), is_kept)}).elements;
    std::copy_if(x.begin(), x.end(), y.begin(), is_kept);
  }
};

}  // namespace

TEMPER_PLUGINS(ScaledSwish, MedianFilter, KeepAbove)
