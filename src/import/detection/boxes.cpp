#include "import/detection/boxes.h"

#include <algorithm>
#include <cmath>

#include "import/layers/formulas.h"
#include "ir/reference/evaluate.h"

namespace temper {
namespace {

/// Arithmetic on [..., 2, 2], a corner and then a coordinate, makes a box in one pass, where joining two would copy.
Value join_corners(Value corners) {
  const int rank = corners.rank();
  return merge_axes(corners, rank - 2, rank);
}

Value as_corner(Value pair) { return pair.builder().unsqueeze(pair, {pair.rank() - 1}); }
Value by_corner(Builder& b, double low, double high) { return b.reshape(floats(b, {low, high}), {2, 1}); }

/// The elements of a value that this file made, if all its sizes are fixed. The recursion is as deep as its formula.
std::optional<Tensor> work_out(Value x) {
  constexpr int64_t kMostElements = 1 << 24;
  const std::optional<Ints> sizes = static_sizes(x.shape());
  const Node* node = x.producer();
  if (node == nullptr || node->op.is<Dims>() || !sizes || checked_product(*sizes) > kMostElements) return std::nullopt;
  Tensors operands;
  for (int i = 0; i < count_of(node->inputs); ++i) {
    const std::optional<Tensor> operand = work_out(x.operand(i));
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  Bindings none;
  return evaluate_op(node->op, operands, {x.type()}, none)[0];
}

/// The passes leave large broadcasts to run time, where they usually cost nothing. For boxes they would be kernels.
Value as_constant_if_fixed(Value x) {
  const std::optional<Tensor> elements = work_out(x);
  return elements ? x.builder().constant(*elements) : x;
}

Reals distinct_ratios(const PriorBoxRule& rule) {
  Reals ratios = {1};
  for (const double ratio : rule.aspect_ratios) {
    if (!(ratio > 0)) fail(Code::kInvalidModel, "an aspect ratio is {}, but must be positive", ratio);
    const auto is_same = [&](double known) { return std::abs(static_cast<float>(known - ratio)) < 1e-6F; };
    if (std::any_of(ratios.begin(), ratios.end(), is_same)) continue;
    ratios.push_back(ratio);
    if (rule.flip) ratios.push_back(1 / ratio);
  }
  return {ratios.begin() + 1, ratios.end()};
}

std::vector<BoxSize> prior_sizes(const PriorBoxRule& rule) {
  if (rule.min_sizes.empty()) fail(Code::kInvalidModel, "at least one minimum size is needed");
  if (!rule.max_sizes.empty() && rule.max_sizes.size() != rule.min_sizes.size()) {
    fail(Code::kInvalidModel, "there are {} minimum sizes, but {} maximum sizes", rule.min_sizes.size(),
         rule.max_sizes.size());
  }
  const Reals ratios = distinct_ratios(rule);
  std::vector<BoxSize> sizes;
  for (size_t i = 0; i < rule.min_sizes.size(); ++i) {
    const double side = rule.min_sizes[i];
    sizes.push_back({side, side});
    if (!rule.max_sizes.empty()) {
      const double between = std::sqrt(side * rule.max_sizes[i]);
      sizes.push_back({between, between});
    }
    for (const double ratio : ratios) sizes.push_back({side * std::sqrt(ratio), side / std::sqrt(ratio)});
  }
  return sizes;
}

Value given_or(const BoxSize& given, Value derived) {
  return given.width > 0 && given.height > 0 ? floats(derived.builder(), {given.width, given.height}) : derived;
}

}  // namespace

Value x_and_y(Builder& b, const Dim& x, const Dim& y) { return b.cast(b.dims({x, y}), DType::kF32); }

Value grid_boxes(Builder& b, const Dim& rows, const Dim& columns, Value step, const Operand& origin,
                 const std::vector<BoxSize>& sizes) {
  Reals sides;
  for (const BoxSize& size : sizes) sides.insert(sides.end(), {size.width, size.height});
  const Value is_x = b.equal(b.arange(2), 0);
  const Value cell = b.cast(b.select(is_x, b.arange(columns, 1, 4), b.arange(rows, 0, 4)), DType::kF32);
  return as_constant_if_fixed(
      merge_axes(corners_of(cell * step + origin, b.reshape(floats(b, sides), {std::ssize(sizes), 2})), 0, 3));
}

Value with_variances(Value boxes, const Reals& variances) {
  Builder& b = boxes.builder();
  if (variances.size() != 1 && variances.size() != 4) {
    fail(Code::kInvalidModel, "there must be one variance or four, but there are {}", variances.size());
  }
  const Value planes = b.concat({boxes, b.broadcast(b.with_rank(floats(b, variances), 2), boxes.shape())}, 0);
  return as_constant_if_fixed(b.reshape(planes, {1, 2, 4 * boxes.dim(0)}));
}

Value prior_boxes(Value features, Value image, const PriorBoxRule& rule) {
  Builder& b = features.builder();
  const Value extent = given_or(rule.image, x_and_y(b, image.dim(3), image.dim(2)));
  const Value step = given_or(rule.step, extent / x_and_y(b, features.dim(3), features.dim(2)));
  const Value pixels = grid_boxes(b, features.dim(2), features.dim(3), step, step * rule.offset, prior_sizes(rule));
  const Value boxes = pixels / tile(extent, 0, 2);
  return with_variances(rule.clip ? b.clamp(boxes, 0, 1) : boxes, rule.variances);
}

std::pair<Value, Value> halves(Value boxes) {
  const Values parts = split(boxes, boxes.rank() - 1, {2, 2});
  return {parts[0], parts[1]};
}

Value corners_of(Value centre, Value size) {
  return join_corners(as_corner(centre) + as_corner(size) * by_corner(size.builder(), -0.5, 0.5));
}

Value centre_and_size(Value boxes) {
  Builder& b = boxes.builder();
  const auto [low, high] = halves(boxes);
  return join_corners(as_corner(low) * by_corner(b, 0.5, -1) + as_corner(high) * by_corner(b, 0.5, 1));
}

Value apply_deltas(Value centres_and_sizes, Value deltas) {
  const auto [centre, size] = halves(centres_and_sizes);
  const auto [shift, growth] = halves(deltas);
  return corners_of(centre + shift * size, size * deltas.builder().exp(growth));
}

Value decode_boxes(Value offsets, Value priors, Value variances, BoxCode code) {
  Builder& b = offsets.builder();
  const int last = offsets.rank() - 1;
  if (code == BoxCode::kTensorFlowCenter) offsets = b.take(offsets, b.ints({1, 0, 3, 2}), last);
  if (variances) offsets = offsets * variances;
  if (code == BoxCode::kCorner) return priors + offsets;
  if (code != BoxCode::kCornerSize) return apply_deltas(centre_and_size(priors), offsets);
  const auto [low, high] = halves(priors);
  return priors + offsets * tile(high - low, priors.rank() - 1, 2);
}

Value pick_rows(Value rows, Value index) {
  Builder& b = rows.builder();
  return b.add(Gather{{index.dim(0), index.dim(1), rows.dim(2)}, {0, kIndexed, 2}}, {rows, b.unsqueeze(index, {2})});
}

}  // namespace temper
