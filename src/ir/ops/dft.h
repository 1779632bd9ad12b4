// The discrete Fourier transform. A CPU has an FFT for it, and elsewhere it becomes GEMMs.
#pragma once

#include "ir/op.h"

namespace temper {

/// The input is floats [batch, samples, parts], where the parts are the real one and maybe the imaginary one. It is
/// padded with zeros to `length` samples. The result is [batch, count, `parts`]: the first `count` sums of
/// `x[n] * exp(-2 pi i k n / length)`. An inverse has the other sign, and is not scaled. The real bins of a real signal
/// have an imaginary part of exactly 0, since noise there would turn their phase around.
struct Dft {
  static constexpr std::string_view kName = "dft";
  Dim length;
  Dim count;
  int parts = 2;
  bool is_inverse = false;

  static void fields(auto& self, auto&& visit) {
    visit("length", self.length);
    visit("count", self.count);
    visit("parts", self.parts);
    visit("is_inverse", self.is_inverse);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

}  // namespace temper
