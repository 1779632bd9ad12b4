// RoiAlign. Terms are laid out as [region, row of bins, column of bins, row term, column term, channel].
//
// Unless `sampling_ratio` is given, a bin has as many terms as its region's size asks for. Padding all to the largest
// would let one region set the cost of every other, so the terms are cut into tiles of one size instead. The tiles of
// all regions then take the place of the regions, and are combined by a scatter.
#include "import/onnx/operators/roi_align.h"

#include <array>

#include "import/onnx/operators/interpolation.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

constexpr int kTermRank = 6;
constexpr int kTileTerms = 4;  // Along each axis.

/// Along one axis, what a bin combines.
struct Terms {
  Taps taps;
  Value exists;
};

/// How the regions are sampled along one axis of the image.
struct RegionAxis {
  int axis = 0;
  Dim bins;
  Value size;  ///< Of the image.
  Value start;
  Value bin;
  Value samples;  ///< In each bin.

  RegionAxis(Builder& b, const RoiAlignRule& rule, Value images, Value regions, int image_axis)
      : axis(image_axis), bins(rule.bins[axis]), size(size_as(b, images.dim(1 + axis), regions.dtype())) {
    const bool is_shifted = rule.is_shifted;
    const auto edge = [&](int column) {
      return b.along_axis(pick(regions, 1, column), 0, kTermRank) * rule.spatial_scale - (is_shifted ? 0.5 : 0);
    };
    start = edge(1 - axis);
    const Value extent = edge(3 - axis) - start;
    bin = (is_shifted ? extent : b.max(extent, 1)) / size_as(b, bins, regions.dtype());
    const int64_t ratio = rule.sampling_ratio;
    samples = ratio > 0 ? size_as(b, ratio, regions.dtype()) : b.select(b.less(0, bin), b.ceil(bin), 0);
  }

  Value numbers(Builder& b, const Dim& count) const {
    return b.cast(b.arange(count, 3 + axis, kTermRank), bin.dtype());
  }
  Value bin_start(Builder& b) const { return start + b.cast(b.arange(bins, 1 + axis, kTermRank), bin.dtype()) * bin; }
  Value place_of(Builder& b, Value sample) const { return bin_start(b) + (sample + 0.5) * bin / samples; }
  Value is_near(Builder& b, Value place) const { return b.less_equal(-1, place) & b.less_equal(place, size); }

  /// A term for each sample, with a tap on either side of it.
  Terms sample_terms(Builder& b, Value sample) const {
    const Value place = place_of(b, sample);
    Terms terms{linear_taps(b, b.clamp(place, 0, size - 1)), b.less(sample, samples)};
    for (Tap& tap : terms.taps) tap.weight = b.select(is_near(b, place), tap.weight, 0);
    return terms;
  }

  /// For an average of samples that are at most a pixel apart: a term for each pixel, with the weights of all the
  /// samples around it. That reads each pixel once, where the samples would read it four times. The weights include
  /// the division, so that the partial results stay within the range of a narrow type.
  Terms pixel_terms(Builder& b, Value number) const {
    // Samples are over half a pixel apart, so at most four are within a pixel. One more each side covers rounding.
    constexpr int kCandidates = 6;
    const Value pixel = b.floor(b.clamp(place_of(b, b.scalar(0, bin.dtype())), 0, size - 1)) + number;
    const Value first = b.max(b.floor((pixel - 1 - bin_start(b)) / bin * samples - 0.5), 0);
    const Value sample = first + b.cast(b.arange(kCandidates, kTermRank - 1, kTermRank), bin.dtype());
    const Value place = place_of(b, sample);
    const Value share = b.max(1 - b.abs(b.clamp(place, 0, size - 1) - pixel), 0);
    const Value weight = b.sum(b.select(b.less(sample, samples) & is_near(b, place), share, 0), {kTermRank - 1});
    return {{{b.cast(pixel, DType::kI64), weight / samples}}, b.less(0, weight)};
  }

  /// For each region, the tiles that its terms take: one at least.
  Value tile_count(Builder& b, Combine combine) const {
    constexpr double kMostSamples = 1 << 24;  // Beyond this, f32 cannot tell one from the next.
    const Value terms = combine == Combine::kSum ? b.min(samples + 1, size) : b.min(samples, kMostSamples);
    return flatten(b.cast(b.ceil(b.max(terms, 1) / kTileTerms), DType::kI64));
  }
};

Combine combine_of(const RoiAlignRule& rule) {
  return rule.pooling == RoiAlignRule::Pooling::kAverage ? Combine::kSum : Combine::kMax;
}

Value combine_terms(Builder& b, Value images, Value image, const Shape& shape, const std::array<Terms, 2>& terms,
                    const RoiAlignRule& rule) {
  const Combine combine = combine_of(rule);
  const Combine of_taps = rule.pooling == RoiAlignRule::Pooling::kLargestTerm ? Combine::kMax : Combine::kSum;
  const Value values =
      interpolate(b, images, b.along_axis(image, 0, kTermRank), {terms[0].taps, terms[1].taps}, shape, of_taps);
  const Value nothing = b.constant(identity_of(combine, images.dtype()));
  return b.reduce(combine, b.select(terms[0].exists & terms[1].exists, values, nothing), {3, 4});
}

/// Items that follow each other in groups.
struct Ragged {
  Value group;   ///< Of each item.
  Value number;  ///< Within its group.
};

/// `counts` is a vector of positive integers.
Ragged enumerate_groups(Builder& b, Value counts) {
  const Dim total = read_dim(b, b.sum(counts, {0}));
  const Value ends = b.add(Scan{}, {counts});
  const Value starts_group =
      b.add(Scatter{{kIndexed}}, {b.full({total}, 0, DType::kI64), b.full(counts.shape(), 1, DType::kI64), ends});
  const Value group = b.add(Scan{}, {starts_group});
  return {group, b.arange(total) - b.take(ends - counts, group, 0)};
}

Value combine_tiles(Builder& b, const RoiAlignRule& rule, Value images, Value image, Value regions) {
  const Combine combine = combine_of(rule);
  const std::array axes = {RegionAxis(b, rule, images, regions, 0), RegionAxis(b, rule, images, regions, 1)};
  const Value across = axes[1].tile_count(b, combine);
  const auto [region, number] = enumerate_groups(b, axes[0].tile_count(b, combine) * across);
  const Value row_length = b.take(across, region, 0);
  const std::array position = {number / row_length, b.map(ScalarOp::kRem, number, row_length)};

  std::array<Terms, 2> terms;
  for (const int axis : {0, 1}) {
    const RegionAxis tile(b, rule, images, b.take(regions, region, 0), axis);
    const Value first = b.along_axis(b.cast(position[axis] * kTileTerms, regions.dtype()), 0, kTermRank);
    const Value numbers = first + tile.numbers(b, kTileTerms);
    terms[axis] = combine == Combine::kSum ? tile.pixel_terms(b, numbers) : tile.sample_terms(b, numbers);
  }
  const Shape shape = {region.dim(0), axes[0].bins, axes[1].bins, kTileTerms, kTileTerms, images.dim(3)};
  const Value tiles = combine_terms(b, images, b.take(image, region, 0), shape, terms, rule);

  Shape pooled = tiles.shape();
  pooled[0] = regions.dim(0);
  const Value nothing = b.broadcast(b.constant(identity_of(combine, images.dtype())), pooled);
  return b.add(Scatter{{kIndexed, 1, 2, 3, 4, 5}, combine}, {nothing, tiles, b.along_axis(region, 0, kTermRank)});
}

}  // namespace

Value align_regions(Builder& b, Value x, Value regions, Value image, const RoiAlignRule& rule) {
  require_rank(x, 4, "the input");
  require_rank(regions, 1, INT32_MAX, "the tensor of regions");
  const Value images = b.at_least_f32(b.to_channels_last(x));
  regions = b.reshape(b.cast(regions, images.dtype()), {regions.dim(0), 4});
  b.require_equal(element_count(image.shape()), regions.dim(0), "there are {} batch indices, but {} regions");
  image = checked_index(b, flatten(image), images.dim(0));
  const RegionAxis rows(b, rule, images, regions, 0);
  const RegionAxis columns(b, rule, images, regions, 1);
  const Value count = rows.samples * columns.samples;
  Value pooled;
  if (const int64_t ratio = rule.sampling_ratio; ratio > 0) {
    const std::array terms = {rows.sample_terms(b, rows.numbers(b, ratio)),
                              columns.sample_terms(b, columns.numbers(b, ratio))};
    const Shape shape = {regions.dim(0), rows.bins, columns.bins, ratio, ratio, images.dim(3)};
    pooled = combine_terms(b, images, image, shape, terms, rule);
    if (combine_of(rule) == Combine::kSum) pooled = pooled / count;
  } else {
    pooled = combine_tiles(b, rule, images, image, regions);
  }
  const Value result = b.select(b.less(0, count), pooled, 0);
  return b.to_channels_first(b.cast(b.squeeze(result, {3, 4}), x.dtype()));
}

Value roi_align(Builder& b, const Call& node) {
  using enum RoiAlignRule::Pooling;
  const bool has_modes = node.opset() >= 16 || node.has("coordinate_transformation_mode");
  const RoiAlignRule rule{.bins = {node.positive("output_height", 1), node.positive("output_width", 1)},
                          .spatial_scale = node.real("spatial_scale", 1),
                          .is_shifted = has_modes && node.choice("coordinate_transformation_mode",
                                                                 {"half_pixel", "output_half_pixel"}) == "half_pixel",
                          .sampling_ratio = node.integer("sampling_ratio", 0),
                          .pooling = node.choice("mode", {"avg", "max"}) == "avg" ? kAverage : kLargestTerm};
  return align_regions(b, node.input(0), node.input(1), node.input(2), rule);
}

}  // namespace temper::onnx
