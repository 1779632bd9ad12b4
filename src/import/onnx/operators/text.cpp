// Operators on tokens.
#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/operators/strings.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// How often each of `grams` [count, n] occurs in each of `rows`, with its tokens `stride` apart.
Value occurrences(Builder& b, Value rows, Value grams, int64_t stride) {
  const auto at = Reindex::position;
  const Dim starts = max(rows.dim(1) - (grams.dim(1) - 1) * stride, 0);
  const Value windows = b.add(Reindex{{rows.dim(0), starts, 1, grams.dim(1)}, {at(0), at(1) + at(3) * stride}}, {rows});
  const Value matches = b.reduce(Combine::kMin, b.equal(windows, grams), {3}, KeepDims::kNo);
  return b.sum(b.cast(matches, DType::kF32), {1}, KeepDims::kNo);
}

struct Tokens {
  Value input;
  Ints pool;
};

/// A string's number is its position among the distinct ones of the pool, or -1.
Tokens read_tokens(Builder& b, const Call& node) {
  if (!node.item(0).has_strings) return {as_i64(node.input(0)), node.ints("pool_int64s")};
  Tokens tokens;
  Names distinct;
  std::map<std::string, int> numbers;
  for (const std::string& string : node.words("pool_strings")) {
    if (numbers.try_emplace(string, count_of(distinct)).second) distinct.push_back(string);
    tokens.pool.push_back(numbers[string]);
  }
  const int axis = node.strings(0).rank() - 1;
  const Value matches = equal_strings(b, b.unsqueeze(node.strings(0), {axis}), constant_strings(b, distinct));
  tokens.input = b.reduce(Combine::kMax, b.select(matches, b.arange(count_of(distinct)), -1), {axis}, KeepDims::kNo);
  return tokens;
}

/// [rows, n-grams in the pool]
Value gram_counts(Builder& b, const Call& node, Value rows, const Ints& pool) {
  constexpr int64_t kMostSkips = 1024;
  const int64_t skips = std::min(node.integer("max_skip_count"), rows.dim(1).bounds().max);
  if (skips > kMostSkips) fail(Code::kUnsupported, "max_skip_count is {}; the limit is {}", skips, kMostSkips);
  Ints starts = node.ints("ngram_counts");
  starts.push_back(count_of(pool));
  if (!std::ranges::is_sorted(starts) || starts.front() != 0)
    fail(Code::kInvalidModel, "ngram_counts must rise from 0, within the pool");
  Values counts;
  for (int n = 1; n < count_of(starts); ++n) {
    const Dim size = starts[n] - starts[n - 1];
    const Value grams = b.reshape(b.slice(b.ints(pool), 0, starts[n - 1], size), {floor_div(size, n), n});
    Value total = b.full({rows.dim(0), grams.dim(0)}, 0, DType::kF32);
    const bool is_counted = n >= node.integer("min_gram_length") && n <= node.integer("max_gram_length");
    for (int64_t skip = 0; is_counted && skip <= (n == 1 ? 0 : skips); ++skip)
      total = total + occurrences(b, rows, grams, skip + 1);
    counts.push_back(total);
  }
  return b.concat(counts, 1);
}

Value tf_idf(Builder& b, const Call& node) {
  const auto [x, pool] = read_tokens(b, node);
  require_rank(x, 1, 2, "the input");
  const Value rows = b.with_rank(x, 2);
  const Ints places = node.ints("ngram_indexes");
  if (places.empty() || std::ranges::min(places) < 0)
    fail(Code::kInvalidModel, "ngram_indexes must list positions in the output");
  const Dim width = Dim(std::ranges::max(places)) + 1;
  const Value counts = b.add(
      Scatter{{0, kIndexed}, Combine::kSum},
      {b.full({rows.dim(0), width}, 0, DType::kF32), gram_counts(b, node, rows, pool), b.with_rank(b.ints(places), 2)});
  const std::string_view mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  Value result = mode == "IDF" ? b.min(counts, 1) : counts;
  if (mode != "TF" && !node.reals("weights").empty()) result = result * b.constant(node.tensor("weights"));
  return x.rank() == 1 ? flatten(result) : result;
}

}  // namespace

Operators text_operators() { return {{"TfIdfVectorizer", tf_idf}}; }

}  // namespace temper::onnx
