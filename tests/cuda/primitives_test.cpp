// Scatter, scan, sort, suppression and recurrence against the reference.
#include <gtest/gtest.h>

#include <limits>

#include "cuda/test_gpu.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

std::vector<Bindings> sizes_of(const std::vector<std::string>& names, const std::vector<Ints>& rows) {
  std::vector<Bindings> sizes;
  for (const Ints& row : rows) {
    Bindings& bindings = sizes.emplace_back();
    for (int i = 0; i < count_of(names); ++i) bindings[names[i]] = row[i];
  }
  return sizes;
}

TEST(Scan, WorksAlongAnyAxisOfAnyLength) {
  expect_correct(
      "x: i64[a,n,b]; return scan(x, combine=sum, axis=1)",
      {.sizes = sizes_of({"a", "n", "b"},
                         {{3, 5, 2}, {1, 17, 300}, {2, 100, 3}, {3, 147, 9}, {1, 2049, 1}, {2, 13001, 1}, {1, 1, 1}})});
}

TEST(Scan, AccumulatesHalvesInSinglePrecision) {
  expect_correct("x: f16[2,5000]; return scan(abs(x), combine=sum, axis=1)");
}

TEST(Scan, TakesMaxima) { expect_correct("x: f32[3,700]; return scan(x, combine=max, axis=1)"); }

TEST(Sort, IsStableAtAnyLength) {
  expect_correct(
      "x: i32[r,n]; return sort(x, count=n)",
      {.sizes = sizes_of({"r", "n"}, {{70, 5}, {1, 1}, {3, 64}, {2, 129}, {1, 2048}, {2, 2049}, {1, 17000}})});
}

TEST(Sort, TakesLongRowsDigitByDigit) {
  if (!has_real_gpu()) GTEST_SKIP() << "the fake would take too long";
  for (const std::string_view dtype : {"f16", "bf16", "f32", "i64"}) {
    // Each row has NaNs, infinities, both zeros and many ties.
    const std::string keys = dtype == "i64" ? "sub(x, 5)" : "div(round(x), sqrt(round(mul(y, 2))))";
    expect_correct(
        text("x: {0}[r,n]; y: {0}[r,n]; return sort({1}, count=n-1), sort(y, count=n, descending=true)", dtype, keys),
        {.sizes = sizes_of({"r", "n"}, {{2, 16500}, {3, 2}})});
  }
}

TEST(Sort, FindsTheLargestFew) {
  expect_correct(
      "x: f32[r,n]; k: bool[c]; return sort(x, count=c, descending=true)",
      {.sizes = sizes_of({"r", "n", "c"}, {{2, 1000, 5}, {9, 30, 1}, {1, 4100, 200}, {1, 19000, 3}, {1, 4500, 3000}})});
}

TEST(Sort, SelectsAFixedFewFromLongRows) {
  expect_correct("x: f32[r,n]; return sort(x, count=min(n, 400), descending=true)",
                 {.sizes = sizes_of({"r", "n"}, {{2, 8732}, {1, 1}, {1, 400}, {1, 5121}})});
  expect_correct("x: f16[1,3000]; return sort(x, count=1024)");
}

TEST(Sort, SelectsTheEarliestOfEqualElements) {
  expect_correct("x: i32[2,5000]; return sort(x, count=700)");
  expect_correct("x: f32[1,9000]; return sort(max(x, 0.998), count=100, descending=true)");
  expect_correct("x: u8[1,2049]; return sort(mul(x, 0), count=1)");
}

TEST(Sort, PutsNanLastAndZerosTogether) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const std::vector<double> values = {0, kNan, -0.0, kInfinity, -kNan, -1, 0, -kInfinity, 2};
  expect_correct("x: f64[9]; return sort(x, count=9)",
                 {.inputs = Tensors{tensor_of_doubles(DType::kF64, {9}, values)}});
  expect_correct("x: f32[9]; return sort(x, count=9, descending=true)",
                 {.inputs = Tensors{tensor_of_doubles(DType::kF32, {9}, values)}});
}

TEST(Scatter, LetsTheLastUpdateWinAndDropsThoseOutOfRange) {
  expect_correct("x: f16[7,c]; u: f16[n,c]; i: i64[n,1]; return scatter(x, u, sub(i, 1), from=[-1,1])",
                 {.sizes = sizes_of({"n", "c"}, {{300, 5}, {5000, 2}, {0, 3}, {1, 1}})});
  expect_correct("x: f16[9,c,8]; u: f16[n,c,8]; i: i32[n,1,1]; return scatter(x, u, i, from=[-1,1,2])",
                 {.sizes = sizes_of({"n", "c"}, {{1, 300}, {12, 3}})});
}

TEST(Scatter, AddsInTheOrderOfTheUpdates) {
  expect_correct("x: f32[8,6]; u: f32[n]; i: i32[n]; j: i64[n]; return scatter(x, u, i, j, from=[-1,-1], combine=sum)",
                 {.sizes = sizes_of({"n"}, {{2500}, {1}}), .tolerance = 0});
}

TEST(Scatter, CombinesWholeRowsInOrder) {
  expect_correct(
      "x: f16[8,3,8]; u: f16[n,3,8]; i: i64[n,1,1]; return scatter(x, u, sub(i, 1), from=[-1,1,2], combine=sum)",
      {.sizes = sizes_of({"n"}, {{300}, {1}, {0}}), .tolerance = 0});
  expect_correct("x: i32[2,9,c]; u: i32[2,20,c]; i: i32[2,20,1]; return scatter(x, u, i, from=[0,-1,2], combine=max)",
                 {.sizes = sizes_of({"c"}, {{5}, {1}})});
  expect_correct("x: f32[9,4]; u: f32[4]; i: i64[]; return scatter(x, u, i, from=[-1,0], combine=product)");
}

// There are more updates than one block sorts, and each place has several digits.
TEST(Scatter, KeepsTheOrderThroughEveryPassOfTheSort) {
  const int64_t count = has_real_gpu() ? 1'500'001 : 4500;
  const Tensor places = random_tensor(DType::kI64, {count}, 3, -5, 1000);
  expect_correct(
      text("x: f32[70000]; u: f32[{0}]; i: i64[{0}]; return scatter(x, u, mul(i, 71), from=[-1], combine=sum)", count),
      {.inputs = Tensors{random_tensor(DType::kF32, {70000}, 1), random_tensor(DType::kF32, {count}, 2), places},
       .tolerance = 0});
}

void expect_recurrence(std::string_view cell, int gates, int hidden, std::string_view batch,
                       const std::vector<std::string>& weights) {
  const std::string graph = text(
      "x: f32[t,{0},{1}]; w: f32[{1},{2}]; bias: f32[{1}]; h: f32[{0},{3}]; return recurrence(x, {4}, bias, h, "
      "cell={5})",
      batch, gates * hidden, hidden, cell == "lstm" ? 2 * hidden : hidden, weights.empty() ? "mul(w, 0.05)" : "w",
      cell);
  expect_tactic_matches_reference(test_device(), "primitive", graph,
                                  {.sizes = sizes_of({"t", "n"}, {{3, 5}, {1, 1}, {0, 2}}), .weights = weights});
}

TEST(Recurrence, RunsEachCellAsOneKernelAndAsAChain) {
  expect_recurrence("lstm", 4, 12, "n", {"w"});
  expect_recurrence("gru", 3, 7, "1", {"w"});
  expect_recurrence("tanh", 1, 32, "n", {});
  expect_recurrence("relu", 1, 1, "2", {"w"});
}

TEST(Recurrence, TakesLayersThatNeedAClusterOrOutgrowTheRegisters) {
  if (!has_real_gpu()) GTEST_SKIP() << "the fake GPU has no clusters";
  expect_recurrence("gru", 3, 33, "n", {"w"});
  expect_recurrence("lstm", 4, 256, "40", {});
  expect_recurrence("lstm", 4, 1030, "n", {});
}

TEST(Recurrence, UsesTensorCoresForALargeBatch) {
  if (!has_real_gpu()) GTEST_SKIP() << "the fake GPU has no tensor cores";
  expect_recurrence("lstm", 4, 512, "17", {});
  expect_recurrence("gru", 3, 300, "135", {});
  expect_recurrence("lstm", 4, 1028, "33", {});
}

// Boxes on a coarse grid, so that many ratios are exactly at the threshold.
Tensors crowded_boxes(int64_t groups, int64_t count, int64_t most_label, double threshold) {
  std::vector<double> corners = to_doubles(random_tensor(DType::kI32, {groups, count, 4}, 1, 0, 12));
  for (std::size_t i = 0; i < corners.size(); i += 4) {
    corners[i + 2] += corners[i];
    corners[i + 3] += corners[i + 1];
  }
  return {tensor_of_doubles(DType::kF32, {groups, count, 4}, corners),
          random_tensor(DType::kI32, {groups, count}, 2, -1, static_cast<double>(most_label)),
          tensor_of_doubles(DType::kF32, {}, {threshold})};
}

void expect_suppression(std::string_view fields, const Tensors& inputs) {
  const Ints& sizes = inputs[1].shape();
  expect_correct(
      text("b: f32[{0},{1},4]; l: i32[{0},{1}]; t: f32[]; return suppress(b, l, t, {2})", sizes[0], sizes[1], fields),
      {.inputs = inputs});
}

TEST(Suppress, KeepsBoxesThatNoBetterOneOfTheirLabelCovers) {
  expect_suppression("limit=5000", crowded_boxes(1, 1100, 0, 0.25));
  expect_suppression("limit=5000", crowded_boxes(2, 150, 3, 0.5));
  expect_suppression("limit=5000", crowded_boxes(1, 1, 0, 0.5));
}

TEST(Suppress, StopsAtTheLimit) {
  expect_suppression("limit=40", crowded_boxes(1, 1100, 2, 0.5));
  expect_suppression("limit=40", crowded_boxes(3, 97, 2, 0.5));
  expect_suppression("limit=0", crowded_boxes(1, 9, 0, 0.5));
}

TEST(Suppress, FollowsAChainInWhichEachBoxCoversTheNext) {
  constexpr int kCount = 70;
  std::vector<double> corners;
  for (int i = 0; i < kCount; ++i) corners.insert(corners.end(), {1.0 * i, 0, i + 4.0, 1});
  expect_suppression("limit=70", {tensor_of_doubles(DType::kF32, {1, kCount, 4}, corners),
                                  Tensor::zeros(DType::kI32, {1, kCount}), tensor_of_doubles(DType::kF32, {}, {0.5})});
}

TEST(Suppress, TakesAsManyBoxesAsABlockHasThreads) { expect_suppression("limit=900", crowded_boxes(1, 1024, 1, 0.5)); }

TEST(Suppress, HonoursItsOptions) {
  expect_suppression("limit=300, side_offset=1, drop_equal=true", crowded_boxes(1, 100, 0, 0.5));
  expect_suppression("limit=300, side_offset=1, drop_equal=true, threshold_decay=0.99", crowded_boxes(1, 300, 0, 0.8));
}

}  // namespace
}  // namespace temper::testing
