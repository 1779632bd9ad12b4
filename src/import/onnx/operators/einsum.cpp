// Einsum, as sums and a chain of batched matrix products, from left to right.
#include <algorithm>
#include <cctype>

#include "import/onnx/operators/einsum.h"
#include "import/onnx/operators/matrices.h"

namespace temper::onnx {
namespace {

/// A letter's code. The axes of an ellipsis are ..., -2, -1, so that they line up from the right and sort first.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;

  bool has(int label) const { return std::ranges::count(labels, label) > 0; }
  int axis_of(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  Shape sizes_of(const Labels& some) const {
    Shape sizes;
    for (const int label : some) sizes.push_back(value.dim(axis_of(label)));
    return sizes;
  }
  Value in_order(const Labels& order) const {
    Axes axes;
    for (const int label : order) axes.push_back(axis_of(label));
    return value.builder().transpose(value, axes);
  }
};

Labels chained(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Labels parse_term(std::string_view term, int ellipsis_rank) {
  Labels labels;
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == term.find("...")) {
      for (int label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail(Code::kInvalidModel, "{} is not a valid term of an equation", quote(term));
    }
  }
  return labels;
}

std::vector<Factor> parse_inputs(std::string_view terms, const Values& inputs) {
  if (std::ranges::count(terms, ',') + 1 != count_of(inputs)) {
    fail(Code::kInvalidModel, "{} does not have a term for each of the {} inputs", quote(terms), inputs.size());
  }
  std::vector<Factor> factors;
  for (const Value input : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    factors.push_back({input, parse_term(term, input.rank() - count_of(term) + 3)});
    require_rank(input, count_of(factors.back().labels), text("the input for {}", quote(term)));
  }
  return factors;
}

/// Without a term for it, the result has the ellipsis and the letters that appear once, in order.
Labels parse_result(std::optional<std::string_view> term, const std::vector<Factor>& factors) {
  std::map<int, int> uses;
  for (const Factor& factor : factors) {
    for (const int label : factor.labels) ++uses[label];
  }
  Labels labels;
  if (!term) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) labels.push_back(label);
    }
    return labels;
  }
  labels = parse_term(*term, uses.empty() ? 0 : std::max(-uses.begin()->first, 0));
  for (const int label : labels) {
    if (uses.erase(label) == 0)
      fail(Code::kInvalidModel, "the result {} repeats a letter or has a new one", quote(*term));
  }
  return labels;
}

Factor take_diagonals(Builder& b, const Factor& factor) {
  Factor result;
  Reindex diagonal;
  for (int axis = 0; axis < count_of(factor.labels); ++axis) {
    const int label = factor.labels[axis];
    if (!result.has(label)) {
      result.labels.push_back(label);
      diagonal.shape.push_back(factor.value.dim(axis));
    }
    b.require_equal(diagonal.shape[result.axis_of(label)], factor.value.dim(axis),
                    "a diagonal joins axes of sizes {} and {}");
    diagonal.index.push_back(Reindex::position(result.axis_of(label)));
  }
  return result.labels == factor.labels ? factor : Factor{b.add(diagonal, {factor.value}), result.labels};
}

Factor sum_all_but(Builder& b, const Factor& factor, const Labels& needed) {
  Factor result{factor.value};
  Axes summed;
  for (const int label : factor.labels) {
    if (std::ranges::count(needed, label) > 0) {
      result.labels.push_back(label);
    } else {
      summed.push_back(factor.axis_of(label));
    }
  }
  if (!summed.empty()) result.value = b.sum(factor.value, summed, KeepDims::kNo);
  return result;
}

/// [batch..., free, summed]. Summed axes of size 1 are repeated to `summed_sizes`.
Value as_matrices(Builder& b, const Factor& factor, const Labels& batch, const Labels& free, const Labels& summed,
                  const Shape& summed_sizes) {
  const Value full = b.broadcast(factor.in_order(chained({batch, free, summed})),
                                 joined(factor.sizes_of(chained({batch, free})), summed_sizes));
  return b.reshape(full,
                   joined(factor.sizes_of(batch), {element_count(factor.sizes_of(free)), element_count(summed_sizes)}));
}

Factor contract(Builder& b, const Factor& x, const Factor& y, const Labels& needed) {
  Labels batch;
  Labels summed;
  Labels rows;
  Labels columns;
  for (const int label : x.labels)
    (!y.has(label) ? rows : std::ranges::count(needed, label) > 0 ? batch : summed).push_back(label);
  std::ranges::copy_if(y.labels, std::back_inserter(columns), [&](int label) { return !x.has(label); });
  const Shape sizes = b.broadcast_shapes(x.sizes_of(summed), y.sizes_of(summed));
  const Value left = as_matrices(b, x, batch, rows, summed, sizes);
  const Value right = swap_last_axes(as_matrices(b, y, batch, columns, summed, sizes));
  const Value product = summed.empty() ? left * right : b.cast(b.matmul(left, right), left.dtype());
  const Shape shape =
      joined(joined(sizes_between(product.shape(), 0, count_of(batch)), x.sizes_of(rows)), y.sizes_of(columns));
  return {b.reshape(product, shape), chained({batch, rows, columns})};
}

}  // namespace

Value einsum(Builder& b, const Call& node) { return einstein_sum(b, node.word("equation"), node.inputs()); }

Value einstein_sum(Builder& b, std::string equation, const Values& inputs) {
  std::erase(equation, ' ');
  const std::string_view whole = equation;
  const std::size_t arrow = whole.find("->");
  const std::vector<Factor> factors = parse_inputs(whole.substr(0, arrow), inputs);
  const Labels wanted =
      parse_result(arrow == std::string_view::npos ? std::nullopt : std::optional(whole.substr(arrow + 2)), factors);
  const auto needed_from = [&](int first) {
    Labels needed = wanted;
    for (int i = first; i < count_of(factors); ++i) needed = chained({needed, factors[i].labels});
    return needed;
  };
  Factor result = sum_all_but(b, take_diagonals(b, factors.front()), needed_from(1));
  for (int i = 1; i < count_of(factors); ++i) {
    const Labels needed = needed_from(i + 1);
    result =
        contract(b, result, sum_all_but(b, take_diagonals(b, factors[i]), chained({needed, result.labels})), needed);
  }
  return result.in_order(wanted);
}

}  // namespace temper::onnx
