// Winograd's transforms, a vector of channels at a time. Each is applied to the columns of a tile, and then its lines.
// A tile's pixels are too scattered for the processor to foresee, so those of the next tile are fetched ahead.
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"
#include "backends/cpu/simd/winograd_points.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

template <int kOutputs>
struct Transforms {
  using Points = WinogradPoints<kOutputs>;
  static constexpr int kSide = kOutputs + 2;
  static constexpr int kPairs = Points::kPairs;

  /// The dot product of every second input with the coefficients of a monic polynomial.
  static HWY_INLINE Vector dot(const Vector* in, const typename Points::Coefficients& coefficients, int degree) {
    Vector sum = in[2 * degree];
    TEMPER_UNROLL for (int i = 0; i < degree; ++i) sum = hn::MulAdd(in[2 * i], splat(coefficients[i]), sum);
    return sum;
  }

  static HWY_INLINE void input_line(const Vector (&in)[kSide], Vector (&out)[kSide]) {
    out[0] = dot(in, Points::kWholeProduct, kPairs);
    out[kSide - 1] = dot(in + 1, Points::kWholeProduct, kPairs);
    TEMPER_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const Vector even = dot(in + 2, Points::kProductWithout[pair], kPairs - 1);
      const Vector odd = dot(in + 1, Points::kProductWithout[pair], kPairs - 1);
      out[2 * pair + 1] = hn::MulAdd(odd, splat(Points::kPoints[pair]), even);
      out[2 * pair + 2] = hn::NegMulAdd(odd, splat(Points::kPoints[pair]), even);
    }
  }

  static HWY_INLINE void weights_line(const Vector (&in)[3], Vector (&out)[kSide]) {
    out[0] = in[0] * splat(1 / Points::kWholeProduct[0]);
    out[kSide - 1] = in[2];
    TEMPER_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const Vector even = hn::MulAdd(in[2], splat(Points::power(pair, 2)), in[0]) * splat(1 / Points::derivative(pair));
      const Vector factor = splat(Points::kPoints[pair] / Points::derivative(pair));
      out[2 * pair + 1] = hn::MulAdd(in[1], factor, even);
      out[2 * pair + 2] = hn::NegMulAdd(in[1], factor, even);
    }
  }

  static HWY_INLINE void output_line(const Vector (&in)[kSide], Vector (&out)[kOutputs]) {
    TEMPER_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const Vector parts[2] = {in[2 * pair + 1] + in[2 * pair + 2], in[2 * pair + 1] - in[2 * pair + 2]};
      TEMPER_UNROLL for (int i = 0; i < kOutputs; ++i) {
        const Vector factor = splat(Points::power(pair, i));
        out[i] = pair == 0 ? parts[i % 2] * factor : hn::MulAdd(parts[i % 2], factor, out[i]);
      }
    }
    out[0] += in[0];
    out[kOutputs - 1] += in[kSide - 1];
  }

  static HWY_INLINE void store_line(const Vector (&line)[kSide], float*& to, int64_t position_stride) {
    TEMPER_UNROLL for (int x = 0; x < kSide; ++x, to = opaque(to + position_stride)) store(line[x], to);
  }

  static void weights(const float* taps, int64_t tap_stride, int64_t count, float* to, int64_t position_stride) {
    for (int64_t i = 0; i < count; i += kLanes) {
      Vector columns[3][kSide];
      TEMPER_UNROLL for (int x = 0; x < 3; ++x) {
        const float* top = taps + x * tap_stride + i;
        weights_line({load(top), load(top + 3 * tap_stride), load(top + 6 * tap_stride)}, columns[x]);
      }
      float* next = to + i;
      TEMPER_UNROLL for (int y = 0; y < kSide; ++y) {
        Vector line[kSide];
        weights_line({columns[0][y], columns[1][y], columns[2][y]}, line);
        store_line(line, next, position_stride);
      }
    }
  }

  /// `column(taps, x)` gives this line's element of the transform of a column of taps.
  template <class Column>
  static HWY_INLINE void transform_line(const float* taps, int64_t count, float* to, int64_t position_stride,
                                        const Column& column) {
    for (int64_t i = 0; i < count; i += kLanes) {
      Vector line[kSide];
      weights_line({column(taps + i, 0), column(taps + i, 1), column(taps + i, 2)}, line);
      float* next = to + i;
      store_line(line, next, position_stride);
    }
  }

  static void weight_line(const float* taps, int64_t tap_stride, int64_t count, int y, float* to,
                          int64_t position_stride) {
    if (y == 0 || y == kSide - 1) {
      const Vector factor = splat(y == 0 ? 1 / Points::kWholeProduct[0] : 1);
      return transform_line(taps + (y == 0 ? 0 : 6 * tap_stride), count, to, position_stride,
                            [&](const float* top, int x) HWY_ATTR { return load(top + x * tap_stride) * factor; });
    }
    const int pair = (y - 1) / 2;
    const float point = y % 2 == 1 ? Points::kPoints[pair] : -Points::kPoints[pair];
    const float scale = 1 / Points::derivative(pair);
    const Vector factors[3] = {splat(scale), splat(scale * point), splat(scale * point * point)};
    transform_line(taps, count, to, position_stride, [&](const float* top, int x) HWY_ATTR {
      const Vector first = load(top + x * tap_stride) * factors[0];
      return hn::MulAdd(load(top + (x + 6) * tap_stride), factors[2],
                        hn::MulAdd(load(top + (x + 3) * tap_stride), factors[1], first));
    });
  }

  static HWY_INLINE void input_vector(const float* const* pixels, int64_t channel, int64_t count, int64_t next_tile,
                                      float* to, int64_t position_stride) {
    Vector columns[kSide][kSide];
    Vector in[kSide];
#pragma GCC unroll 1
    for (int x = 0; x < kSide; ++x) {
      TEMPER_UNROLL for (int y = 0; y < kSide; ++y) in[y] = load(pixels[y * kSide + x] + channel, count);
      // The first two columns of the next tile are the last two of this one.
      if (x >= 2) {
        TEMPER_UNROLL for (int y = 0; y < kSide; ++y) __builtin_prefetch(pixels[y * kSide + x] + channel + next_tile);
      }
      input_line(in, columns[x]);
    }
    to += channel;
#pragma GCC unroll 1
    for (int y = 0; y < kSide; ++y) {
      TEMPER_UNROLL for (int x = 0; x < kSide; ++x) in[x] = columns[x][y];
      Vector line[kSide];
      input_line(in, line);
      store_line(line, to, position_stride);
    }
  }

  static void input(const float* const* pixels, int64_t channels, int64_t next_tile, float* to,
                    int64_t position_stride) {
    int64_t channel = 0;
    for (; channel + kLanes <= channels; channel += kLanes)
      input_vector(pixels, channel, kLanes, next_tile, to, position_stride);
    if (channel < channels) input_vector(pixels, channel, channels - channel, next_tile, to, position_stride);
  }

  static void output(const float* from, int64_t position_stride, int64_t channels, std::span<const Destination> lines,
                     int64_t pixels) {
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      Vector columns[kSide][kOutputs];
      Vector in[kSide];
#pragma GCC unroll 1
      for (int x = 0; x < kSide; ++x) {
        const float* next = from + x * position_stride + channel;
        TEMPER_UNROLL for (int y = 0; y < kSide; ++y, next = opaque(next + kSide * position_stride)) in[y] = load(next);
        output_line(in, columns[x]);
      }
      for (size_t y = 0; y < lines.size(); ++y) {
        TEMPER_UNROLL for (int x = 0; x < kSide; ++x) in[x] = columns[x][y];
        Vector line[kOutputs];
        output_line(in, line);
        if (pixels == kOutputs && channel + kLanes <= channels) {
          TEMPER_UNROLL for (int x = kOutputs; x < 2 * kOutputs; ++x)
              __builtin_prefetch(lines[y].data + x * lines[y].row_stride + channel);
          finish(line, kOutputs, lines[y], channel, kLanes);
        } else {
          finish(line, pixels, lines[y], channel, channels - channel);
        }
      }
    }
  }

  static void weights_1d(const float* taps, int64_t tap_stride, int64_t count, float* to, int64_t position_stride) {
    transform_line(taps, count, to, position_stride,
                   [&](const float* first, int x) HWY_ATTR { return load(first + x * tap_stride); });
  }

  static void weight_line_1d(const float* taps, int64_t tap_stride, int64_t count, int /*y*/, float* to,
                             int64_t position_stride) {
    weights_1d(taps, tap_stride, count, to, position_stride);
  }

  static void input_1d(const float* const* pixels, int64_t channels, int64_t /*next_tile*/, float* to,
                       int64_t position_stride) {
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      Vector in[kSide];
      TEMPER_UNROLL for (int x = 0; x < kSide; ++x) in[x] = load(pixels[x] + channel, channels - channel);
      Vector line[kSide];
      input_line(in, line);
      float* next = to + channel;
      store_line(line, next, position_stride);
    }
  }

  static void output_1d(const float* from, int64_t position_stride, int64_t channels,
                        std::span<const Destination> lines, int64_t pixels) {
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      Vector in[kSide];
      const float* next = from + channel;
      TEMPER_UNROLL for (int x = 0; x < kSide; ++x, next = opaque(next + position_stride)) in[x] = load(next);
      Vector line[kOutputs];
      output_line(in, line);
      finish(line, pixels, lines[0], channel, channels - channel);
    }
  }

  /// By rank.
  static constexpr std::array kKernels{WinogradKernels{weights_1d, weight_line_1d, input_1d, output_1d},
                                       WinogradKernels{weights, weight_line, input, output}};
};

constexpr std::array kWinogradKernels{Transforms<2>::kKernels, Transforms<4>::kKernels, Transforms<6>::kKernels};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const WinogradKernels& winograd_kernels(InstructionSet set, int rank, int m) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kWinogradKernels).at(m / 2 - 1).at(rank - 1);
}

}  // namespace temper::cpu
#endif
