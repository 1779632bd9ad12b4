#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ir/reference/operators.h"
#include "ir/reference/scalar.h"

namespace temper::reference {
namespace {

/// An integer that is ordered as `Sort` orders the element.
int64_t sort_key(const Tensor& x, int64_t offset) {
  if (!is_float(x.dtype())) return element<int64_t>(x, offset) ^ (x.dtype() == DType::kU64 ? Interval::kLowest : 0);
  const auto value = element<double>(x, offset);
  if (std::isnan(value)) return Interval::kHighest;
  const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

/// In f32, as the back ends compute it, so that a ratio at the threshold falls on the same side.
float intersection_over_union(const float* a, const float* b, float side_offset) {
  const float first_side = std::min(a[2], b[2]) - std::max(a[0], b[0]) + side_offset;
  const float second_side = std::min(a[3], b[3]) - std::max(a[1], b[1]) + side_offset;
  if (!(first_side > 0 && second_side > 0)) return 0;
  const auto area = [&](const float* box) { return (box[2] - box[0] + side_offset) * (box[3] - box[1] + side_offset); };
  const float intersection = first_side * second_side;
  return intersection / (area(a) + area(b) - intersection);
}

}  // namespace

void compute(const Sort& op, const Call& call) {
  const Tensor& x = call.inputs[0];
  const int64_t length = x.shape().back();
  const int64_t count = call.out.shape().back();
  TEMPER_CHECK(count <= length);
  Ints keys(length);
  Ints order(length);
  for (int64_t row = 0; row < x.element_count() / length; ++row) {
    for (int64_t i = 0; i < length; ++i) keys[i] = sort_key(x, row * length + i);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return op.descending ? keys[a] > keys[b] : keys[a] < keys[b]; });
    std::copy_n(order.begin(), count, call.out.elements<int64_t>().begin() + row * count);
  }
}

void compute(const Suppress& op, const Call& call) {
  const auto boxes = call.inputs[0].elements<float>();
  const auto labels = call.inputs[1].elements<std::int32_t>();
  const auto is_kept = call.out.elements<std::uint8_t>();
  const int64_t length = call.out.shape().back();
  const int64_t limit = op.limit.evaluate(call.bindings);
  for (int64_t first = 0; first < call.out.element_count(); first += length) {
    float threshold = call.inputs[2].elements<float>()[0];
    Ints kept;
    for (int64_t i = first; i < first + length; ++i) {
      const auto suppresses = [&](int64_t better) {
        if (labels[better] != labels[i]) return false;
        const float ratio =
            intersection_over_union(&boxes[4 * better], &boxes[4 * i], static_cast<float>(op.side_offset));
        return op.drop_equal ? ratio >= threshold : ratio > threshold;
      };
      const bool keep =
          labels[i] >= 0 && std::ssize(kept) < limit && std::none_of(kept.begin(), kept.end(), suppresses);
      is_kept[i] = static_cast<std::uint8_t>(keep);
      if (!keep) continue;
      kept.push_back(i);
      if (threshold > 0.5F) threshold *= static_cast<float>(op.threshold_decay);
    }
  }
}

}  // namespace temper::reference
