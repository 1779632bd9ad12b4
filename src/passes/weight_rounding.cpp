#include "passes/weight_rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "support/interruption.h"
#include "support/parallel.h"

namespace temper {
namespace {

constexpr int kNibbleGroup = 32;
constexpr int64_t kLargestByteGroup = 128;
constexpr float kTopNibble = 15;

using Floats = std::span<const float>;

/// To even, for magnitudes below 2^22. Unlike `nearbyint`, it vectorises.
float nearest_integer(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }
float within(float x, float low, float high) { return std::min(std::max(x, low), high); }

/// A NaN is the largest, as magnitudes order as their bits do.
float peak_of(Floats values) {
  std::int32_t peak = 0;
  for (const float value : values) peak = std::max(peak, std::bit_cast<std::int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(peak);
}

std::vector<float> values_of_codes(DType dtype) {
  std::vector<float> values(1 << 16);
  for (int bits = 0; bits < count_of(values); ++bits) values[bits] = decode_float(dtype, bits);
  return values;
}

/// Leaves the rest of `to` alone.
void read_row(const Tensor& weights, int64_t row, std::vector<float>& to) {
  const int64_t k = weights.shape()[1];
  if (weights.dtype() == DType::kF32) {
    std::ranges::copy(weights.elements<const float>().subspan(row * k, k), to.begin());
    return;
  }
  static const std::vector<float> halves = values_of_codes(DType::kF16);
  const bool is_half = weights.dtype() == DType::kF16;
  std::ranges::transform(weights.elements<const std::uint16_t>().subspan(row * k, k), to.begin(),
                         [&](unsigned bits) { return is_half ? halves[bits] : std::bit_cast<float>(bits << 16); });
}

/// What one pass over the matrix finds.
struct Survey {
  /// For each place along K, the mean square of its weights, with every row scaled to a mean square of 1. In a trained
  /// network the large activations tend to meet large weights, so errors count for more there.
  std::vector<float> importance;
  bool has_f16_scales = true;
};

std::optional<Survey> survey_weights(const Tensor& weights, int64_t padded_k, float largest_code) {
  constexpr float kLeastF16Scale = 0x1p-17F;  // It has seven bits.
  constexpr float kLargestF16Scale = 0x1p14F;
  Survey survey{std::vector<float>(padded_k)};
  std::vector<float> row(padded_k);
  const int64_t rows = weights.shape()[0];
  for (int64_t index = 0; index < rows; ++index) {
    poll_interruption();
    read_row(weights, index, row);
    const float peak = peak_of(row);
    if (!std::isfinite(peak)) return std::nullopt;
    if (peak == 0) continue;
    survey.has_f16_scales &= peak / largest_code >= kLeastF16Scale && peak / largest_code <= kLargestF16Scale;
    for (float& value : row) value = (value / peak) * (value / peak);
    const float share = static_cast<float>(padded_k) / static_cast<float>(rows) / std::reduce(row.begin(), row.end());
    for (int64_t k = 0; k < padded_k; ++k) survey.importance[k] += row[k] * share;
  }
  return survey;
}

struct NibbleGrid {
  float scale = 0;
  float zero_point = 0;
};

/// Tries grids a little wider and narrower than the group's range, each with the scale that fits its codes best by
/// weighted least squares. On SmolLM2-135M, the KL divergence from f32 is then 0.27, against 0.32 for the plain range.
NibbleGrid fit_nibble_grid(Floats group, Floats importance) {
  constexpr int kChains = 8;  // Of sums, so that they vectorise.
  constexpr float kLeastImportance = 1e-6F;
  const float peak = peak_of(group);
  if (peak == 0) return {};
  std::array<float, kNibbleGroup> x{};
  for (int i = 0; i < kNibbleGroup; ++i) x[i] = group[i] / peak;
  const float low = std::min(std::ranges::min(x), 0.0F);
  const float high = std::max(std::ranges::max(x), 0.0F);
  const float typical = std::sqrt(std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0F) / kNibbleGroup);
  std::array<float, kNibbleGroup> weight{};
  for (int i = 0; i < kNibbleGroup; ++i) weight[i] = (typical + std::abs(x[i])) * (importance[i] + kLeastImportance);

  NibbleGrid best;
  float best_fit = 0;
  for (const float steps : {15.0F, 14.4F, 14.7F, 15.3F, 15.6F, 16.0F}) {
    const float factor = steps / (high - low);
    const float zero = within(nearest_integer((kTopNibble - (low + high) * factor) / 2), 0, kTopNibble);
    std::array<float, kChains> cross{};
    std::array<float, kChains> squares{};
    for (int first = 0; first < kNibbleGroup; first += kChains) {
#pragma GCC unroll 1
      for (int i = 0; i < kChains; ++i) {
        const float q = within(nearest_integer(x[first + i] * factor), -zero, kTopNibble - zero);
        cross[i] += weight[first + i] * q * x[first + i];
        squares[i] += weight[first + i] * q * q;
      }
    }
    const float all_cross = std::reduce(cross.begin(), cross.end());
    const float scale = all_cross / std::reduce(squares.begin(), squares.end());
    if (scale * all_cross <= best_fit) continue;
    best_fit = scale * all_cross;
    best = {scale * peak, zero};
  }
  return best;
}

/// `x` is at most 448 either way.
std::uint8_t e4m3_code(float x) {
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(x) & INT32_MAX;
  const std::uint32_t normal = (bits - (120U << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20;
  const auto subnormal = static_cast<std::uint32_t>(nearest_integer(std::abs(x) * 0x1p9F));
  return (x < 0 ? 0x80 : 0) | (std::abs(x) < 0x1p-6F ? subnormal : normal);
}

class RowRounder {
 public:
  RowRounder(const PackedMatrix& result, const Survey& survey, float largest_code)
      : result_(result), format_(result.format), survey_(survey), largest_code_(largest_code) {}

  /// `values` are padded to whole groups.
  void round(int64_t row, Floats values) const {
    std::uint8_t* codes = result_.codes.elements<std::uint8_t>().data() + row * format_.row_bytes();
    const int64_t size = format_.group_size;
    for (int64_t group = 0; group < format_.groups(); ++group, codes += size * bit_width(format_.code_type) / 8) {
      const int64_t place = row * format_.groups() + group;
      if (format_.code_type == DType::kU4) {
        to_nibbles(values.subspan(group * size, size), Floats(survey_.importance).subspan(group * size), place, codes);
      } else {
        to_bytes(values.subspan(group * size, size), place, codes);
      }
    }
  }

 private:
  /// Gives what to divide by.
  float store_scale(int64_t place, float scale) const {
    store_double(result_.scales.dtype(), result_.scales.data(), place, scale);
    const auto stored = static_cast<float>(load_as_double(result_.scales.dtype(), result_.scales.data(), place));
    return stored == 0 ? 1 : stored;
  }

  void to_nibbles(Floats group, Floats importance, int64_t place, std::uint8_t* codes) const {
    const NibbleGrid grid = fit_nibble_grid(group, importance);
    const float scale = store_scale(place, grid.scale);
    static_cast<std::uint8_t*>(result_.zero_points.value().data())[place] = static_cast<std::uint8_t>(grid.zero_point);
    std::array<int, kNibbleGroup> nibbles{};
    for (int i = 0; i < kNibbleGroup; ++i)
      nibbles[i] = static_cast<int>(within(nearest_integer(group[i] / scale) + grid.zero_point, 0, kTopNibble));
    for (size_t i = 0; i < kNibbleGroup / 2; ++i) codes[i] = nibbles[2 * i] | nibbles[2 * i + 1] << 4;
  }

  void to_bytes(Floats group, int64_t place, std::uint8_t* codes) const {
    const float limit = largest_code_;
    const float scale = store_scale(place, peak_of(group) / limit);
    if (is_float(format_.code_type)) {
      std::ranges::transform(group, codes, [=](float x) { return e4m3_code(within(x / scale, -limit, limit)); });
    } else {
      std::ranges::transform(group, codes, [=, zero = format_.default_zero_point()](float x) {
        return static_cast<int>(nearest_integer(within(x / scale, -limit, limit))) + zero;
      });
    }
  }

  const PackedMatrix& result_;
  const WeightFormat& format_;
  const Survey& survey_;
  float largest_code_;
};

}  // namespace

std::optional<PackedMatrix> round_weights(const Tensor& weights, DType code_type) {
  constexpr int64_t kWeightsInJob = 1 << 18;
  const int64_t rows = weights.shape()[0];
  const int64_t k = weights.shape()[1];
  const int64_t padded_k = round_up(k, kNibbleGroup);
  const bool has_nibbles = code_type == DType::kU4;
  const WeightFormat format{code_type, has_nibbles ? kNibbleGroup : std::gcd(padded_k, kLargestByteGroup), k};
  const auto largest_code = static_cast<float>(highest_value(has_nibbles           ? DType::kI4
                                                             : is_float(code_type) ? code_type
                                                                                   : DType::kI8));
  const std::optional<Survey> survey = survey_weights(weights, padded_k, largest_code);
  if (!survey) return std::nullopt;

  PackedMatrix result{format, Tensor::empty(format.storage_type(), {rows, format.row_bytes()}),
                      Tensor::empty(survey->has_f16_scales ? DType::kF16 : DType::kF32, {rows, format.groups()})};
  if (has_nibbles) result.zero_points = Tensor::empty(DType::kU8, {rows, format.groups()});
  const RowRounder rounder(result, *survey, largest_code);
  const int64_t job_rows = ceil_div(kWeightsInJob, k);
  run_jobs(static_cast<int>(ceil_div(rows, job_rows)), available_cores(), [&](int job) {
    std::vector<float> values(padded_k);
    for (int64_t row = job * job_rows; row < std::min(rows, (job + 1) * job_rows); ++row) {
      read_row(weights, row, values);
      rounder.round(row, values);
    }
  });
  return result;
}

}  // namespace temper
