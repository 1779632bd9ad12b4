// The constants of Winograd's F(m, 3), derived from its interpolation points: 0, pairs of p and -p, and infinity, in
// that order.
//
// With M(x) = x * product of (x^2 - p^2), the transforms at a finite point q are
//   input:   the dot product of the inputs with the coefficients of M(x) / (x - q),
//   weights: (w0 + w1 q + w2 q^2) / M'(q),
//   output:  the product is added to output i with the factor q^i.
// At infinity they take the coefficients of M itself, w2, and the last output alone.
#pragma once

#include <array>

namespace temper::cpu {

template <int kOutputs>
struct WinogradPoints {
  static constexpr int kPairs = kOutputs / 2;
  using Coefficients = std::array<float, kPairs + 1>;

  /// For four outputs, these give a third of the rounding error of the usual 1 and 2.
  static constexpr std::array<float, 3> kPoints =
      kOutputs == 4 ? std::array{0.625F, 1.5F, 0.F} : std::array{1.F, 2.F, 0.5F};

  /// The product of (y - p^2) over the pairs but one, constant term first. All are exact in f32.
  static constexpr Coefficients product_without(int left_out) {
    Coefficients product{1};
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair == left_out) continue;
      for (int i = kPairs; i >= 0; --i)
        product[i] = (i > 0 ? product[i - 1] : 0) - kPoints[pair] * kPoints[pair] * product[i];
    }
    return product;
  }
  static constexpr Coefficients kWholeProduct = product_without(-1);
  static constexpr std::array<Coefficients, 3> kProductWithout = {product_without(0), product_without(1),
                                                                  product_without(2)};

  static constexpr float power(int pair, int exponent) {
    float result = 1;
    for (int i = 0; i < exponent; ++i) result *= kPoints[pair];
    return result;
  }

  /// M' at either point of a pair.
  static constexpr float derivative(int pair) {
    float result = 2 * power(pair, 2);
    for (int other = 0; other < kPairs; ++other) result *= other == pair ? 1 : power(pair, 2) - power(other, 2);
    return result;
  }
};

}  // namespace temper::cpu
