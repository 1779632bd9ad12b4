#include "ir/dim.h"

#include <gtest/gtest.h>

#include <random>

namespace temper {
namespace {

class DimTest : public ::testing::Test {
 protected:
  Dim n_ = Dim::symbol("n");
  Dim s_ = Dim::symbol("s");
  Dim i_ = Dim::index("i", n_);
  Dim j_ = Dim::index("j", s_);
};

TEST_F(DimTest, EqualPolynomialsHaveOneForm) {
  EXPECT_EQ((n_ + 1) * (n_ - 1), n_ * n_ - 1);
  EXPECT_EQ((s_ * 2 + n_ - s_ - s_).str(), "n");
}

TEST_F(DimTest, AReshapesFreeSizeCancels) {
  EXPECT_EQ(floor_div(n_ * s_ * 768, n_ * s_ * 64), 12);
  EXPECT_EQ(floor_div((n_ + 1) * s_ * 6, (n_ + 1) * 2), s_ * 3);
}

TEST_F(DimTest, AFlatIndexSplitsIntoItsLoopVariablesAndJoinsAgain) {
  EXPECT_EQ(floor_div(i_ * s_ + j_, s_), i_);
  EXPECT_EQ(floor_mod(i_ * s_ + j_, s_), j_);
  EXPECT_EQ(floor_div(n_, 12) * 12 + floor_mod(floor_div(n_, 4), 3) * 4 + floor_mod(n_, 4), n_);
}

TEST_F(DimTest, ProofsHaveThreeAnswers) {
  EXPECT_EQ(less(i_ * s_ + j_, n_ * s_), Truth::kYes);
  EXPECT_EQ(less(s_, min(s_, 512)), Truth::kNo);
  EXPECT_EQ(equal(n_, s_), Truth::kUnknown);
  EXPECT_EQ(min(s_ + 3, INT64_MAX), s_ + 3);
}

TEST_F(DimTest, BroadcastingIsIdempotent) {
  EXPECT_EQ(broadcast_dim(broadcast_dim(n_, s_), n_), broadcast_dim(s_, n_));
  EXPECT_EQ(broadcast_dim(min(s_, 512), s_), s_);
  EXPECT_EQ(broadcast_dim(s_ - max(s_ - 1, 0), s_), s_);
  EXPECT_NE(broadcast_dim(max(s_ - 1, 0), s_), s_);
  EXPECT_EQ(s_ + floor_mod(7 - floor_mod(s_, 7), 7), ceil_div(s_, 7) * 7);
}

/// An expression, beside its values at some points as plain integers give them.
struct Sample {
  Dim dim;
  Ints values;
};

class Sampler {
 public:
  Sampler() {
    for (int point = 0; point < 12; ++point) {
      const int64_t n = 1 + pick(9);
      points.push_back({{"n", n}, {"s", pick(40)}, {"t", pick(21) - 10}, {"i", pick(n)}, {"k", pick(4)}});
    }
  }

  Sample expression(int depth) {
    if (depth == 0) return leaf();
    const int64_t kind = pick(7);
    const Sample a = expression(depth - 1);
    const Sample b = kind == 3 || kind == 4 ? divisor() : expression(static_cast<int>(pick(depth)));
    Sample result{apply(kind, a.dim, b.dim), {}};
    for (size_t p = 0; p < points.size(); ++p) result.values.push_back(apply(kind, a.values[p], b.values[p]));
    return result;
  }

  std::vector<Bindings> points;

 private:
  template <class T>
  static T apply(int64_t kind, const T& a, const T& b) {
    using std::max, std::min;
    if (kind < 3) return kind == 0 ? a + b : kind == 1 ? a - b : a * b;
    if (kind < 5) return kind == 3 ? floor_div(a, b) : floor_mod(a, b);
    return kind == 5 ? min(a, b) : max(a, b);
  }

  Sample from(const Dim& dim) const {
    Sample result{dim, {}};
    for (const Bindings& point : points) result.values.push_back(dim.evaluate(point));
    return result;
  }

  Sample leaf() {
    const std::array<Dim, 7> leaves = {
        n_, Dim::symbol("s"), Dim::symbol("t", {}), Dim::index("i", n_), Dim::index("k", 4), pick(13) - 4, 4};
    return from(leaves.at(pick(leaves.size())));
  }

  Sample divisor() { return from(std::array<Dim, 7>{2, 4, 12, -3, n_, n_ * 4, n_ + 1}.at(pick(7))); }
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }

  std::mt19937_64 random_{7};  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  Dim n_ = Dim::symbol("n", {1, Interval::kHighest});
};

TEST(DimProperty, SimplifyingKeepsValuesAndProofsHold) {
  Sampler sampler;
  for (int round = 0; round < 4000; ++round) {
    const Sample a = sampler.expression(1 + round % 4);
    const Sample b = sampler.expression(round % 3);
    const Truth at_most = less_equal(a.dim, b.dim);
    for (size_t p = 0; p < sampler.points.size(); ++p) {
      const int64_t value = a.values[p];
      ASSERT_EQ(a.dim.evaluate(sampler.points[p]), value) << a.dim.str();
      ASSERT_EQ(a.dim.substitute(sampler.points[p]), value) << a.dim.str();
      ASSERT_TRUE(a.dim.bounds().min <= value && value <= a.dim.bounds().max) << a.dim.str();
      ASSERT_NE(at_most, value <= b.values[p] ? Truth::kNo : Truth::kYes) << a.dim.str() << " <= " << b.dim.str();
    }
  }
}

}  // namespace
}  // namespace temper
