#include "import/detection/regions.h"

#include <cmath>
#include <limits>

#include "import/layers/formulas.h"

namespace temper {
namespace {

std::vector<BoxSize> anchor_sizes(const ProposalRule& rule) {
  std::vector<BoxSize> sizes;
  for (const double ratio : rule.ratios) {
    const double width = std::round(rule.base_size / std::sqrt(ratio));
    for (const double scale : rule.scales) sizes.push_back({width * scale, std::round(width * ratio) * scale});
  }
  return sizes;
}

// A bin's size depends on the data, but the work for it must not. So the maxima of all runs of 1, 4 and 16 pixels are
// tabulated, and a bin is covered by a few runs of the longest kind that fits in it; they may overlap.
constexpr int64_t kRadix = 4;

/// The three tables, one after the other along `axis` of a channels-last image.
Value tabulate_runs(Value x, int axis) {
  Values tables = {x};
  for (const int64_t spacing : {int64_t{1}, kRadix}) {
    Pool pool{PoolKind::kMax, {1, 1}, Window::plain(2)};
    pool.kernel[axis - 1] = kRadix;
    pool.window.dilations[axis - 1] = spacing;
    pool.window.pads_after[axis - 1] = (kRadix - 1) * spacing;
    tables.push_back(x.builder().add(pool, {tables.back()}));
  }
  return x.builder().concat(tables, axis);
}

struct Bins {
  Value runs;      ///< [regions, bins, taps]: indices into the tables of `tabulate_runs`.
  Value is_empty;  ///< [regions, bins, 1]
};

/// `first` and `last` are [regions, 1], and are whole pixels of an axis of that `size`.
Bins cut_into_bins(Value first, Value last, int64_t count, const Dim& size) {
  Builder& b = first.builder();
  const Value limit = b.cast(b.dim(size), DType::kI32);
  const Value bin_size = b.max(last - first + 1, 1) / static_cast<double>(count);
  const Value bin = b.cast(b.arange(count), DType::kF32);
  const auto pixel = [&](Value offset) {
    return b.unsqueeze(b.clamp(b.cast(first + offset, DType::kI32), 0, limit), {2});
  };
  const Value start = pixel(b.floor(bin * bin_size));
  const Value end = pixel(b.ceil((bin + 1) * bin_size));

  const auto by_length = [&](const Operand& single, const Operand& middle, const Operand& longest) {
    const Value zero = b.scalar(0, DType::kI32);
    return b.select(b.less(end - start, kRadix), zero + single,
                    b.select(b.less(end - start, kRadix * kRadix), zero + middle, longest));
  };
  const Value run = by_length(1, kRadix, kRadix * kRadix);
  const Value tap = b.cast(b.arange(max(kRadix, ceil_div(size, kRadix * kRadix))), DType::kI32);
  return {by_length(0, limit, limit * 2) + b.min(start + tap * run, end - run), b.less_equal(end, start)};
}

Value round_half_away(Value x) {
  Builder& b = x.builder();
  return b.map(ScalarOp::kSign, {x}) * b.floor(b.abs(x) + 0.5);
}

}  // namespace

Detections propose_regions(Value scores, Value deltas, Value image_info, const ProposalRule& rule) {
  Builder& b = scores.builder();
  const std::vector<BoxSize> sizes = anchor_sizes(rule);
  const int64_t per_cell = std::ssize(sizes);
  b.require_equal(deltas.dim(1), 4 * per_cell, "the box deltas have {} channels, but the anchors need {}");
  const Dim images = deltas.dim(0);
  const Value anchors = grid_boxes(b, deltas.dim(2), deltas.dim(3), b.scalar(rule.feature_stride, DType::kF32),
                                   rule.anchor_centre, sizes);
  const Dim count = anchors.dim(0);
  b.require_equal(element_count(scores.shape()), 2 * images * count, "there are {} scores, but the anchors need {}");
  const Value planes = b.reshape(scores, {images, 2 * per_cell, deltas.dim(2), deltas.dim(3)});
  const Value foreground = merge_axes(b.to_channels_last(b.slice(planes, 1, per_cell, per_cell)), 1, 4);

  const Value facts = reshape_inferring(image_info, {images, 1, -1});
  const Value last_pixel = b.take(checked_slice(facts, 2, 0, 2), b.ints({1, 0, 1, 0}), 2) - 1;
  const Value moved = apply_deltas(centre_and_size(anchors), b.reshape(b.to_channels_last(deltas), {images, count, 4}));
  const Value boxes = b.max(b.min(moved, last_pixel), 0);
  const auto [low, high] = halves(boxes);
  const Value shorter_side = b.reduce(Combine::kMin, high - low + 1, {2});
  const Value is_large = b.squeeze(b.less_equal(rule.min_size * checked_slice(facts, 2, 2, 1), shorter_side), {2});

  const Value ranked = b.select(is_large, foreground, -std::numeric_limits<double>::infinity());
  const Ranking best = largest(ranked, 1, min(count, rule.top_k));
  const Shape& places = best.positions.shape();
  const Detections candidates{
      pick_rows(boxes, best.positions), best.values, b.full(places, 0, DType::kI64),
      rule.keeps_small_boxes ? b.full(places, 1, DType::kBool) : b.take_along(is_large, best.positions, 1)};
  return survivors(candidates, candidates.boxes, b.full(places, 0, DType::kI32),
                   {.limit = rule.keep_top_k, .side_offset = 1}, rule.iou_threshold);
}

Value pool_regions(Value features, Value images, Value boxes, int64_t height, int64_t width, double spatial_scale) {
  Builder& b = features.builder();
  const Values corners = split(round_half_away(boxes * spatial_scale), 1, {1, 1, 1, 1});
  const Bins rows = cut_into_bins(corners[1], corners[3], height, features.dim(2));
  const Bins columns = cut_into_bins(corners[0], corners[2], width, features.dim(3));
  const Value tables = tabulate_runs(tabulate_runs(b.to_channels_last(features), 1), 2);
  const Gather taps{{boxes.dim(0), height, width, rows.runs.dim(2), columns.runs.dim(2), features.dim(1)},
                    {kIndexed, kIndexed, kIndexed, 5}};
  const Value runs = b.add(taps, {tables, b.along_axis(images, 0, 6), b.unsqueeze(rows.runs, {2, 4, 5}),
                                  b.unsqueeze(columns.runs, {1, 3, 5})});
  const Value is_empty = b.unsqueeze(rows.is_empty, {2}) | b.unsqueeze(columns.is_empty, {1});
  return b.to_channels_first(b.select(is_empty, 0, b.reduce(Combine::kMax, runs, {3, 4}, KeepDims::kNo)));
}

Value unit_length(Value x, bool across_positions, double epsilon) {
  Builder& b = x.builder();
  const Value wide = b.at_least_f32(x);
  const Value power = b.sum(square(wide), across_positions ? axis_range(1, x.rank()) : Axes{1});
  return b.cast(wide * b.rsqrt(power + epsilon), x.dtype());
}

}  // namespace temper
