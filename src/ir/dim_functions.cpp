// Division, remainder, minimum, maximum and broadcast of Dims. Each simplifies what it can prove, and else is an atom.
#include <algorithm>
#include <numeric>

#include "ir/dim_internal.h"

namespace temper {
namespace {

using Kind = Atom::Kind;

// Expressions are walked recursively. A network that halves a dynamic size at each of 100 layers stays far below this.
constexpr int64_t kMaxAtomsInExpression = 2000;

void count_atoms(const Dim& dim, int64_t& count) {
  for (const Term& term : dim.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (++count > kMaxAtomsInExpression)
        fail(Code::kUnsupported, "a size is an expression of more than {} parts", kMaxAtomsInExpression);
      for (const Dim& operand : factor->operands) count_atoms(operand, count);
    }
  }
}

Dim make_atom(Kind kind, std::vector<Dim> operands) {
  if (kind != Kind::kFloorDiv && kind != Kind::kMod)
    std::sort(operands.begin(), operands.end(),
              [](const Dim& a, const Dim& b) { return std::is_gt(a.compare_form(b)); });
  const Interval bounds = atom_bounds(kind, operands);
  if (bounds.min == bounds.max) return bounds.min;
  int64_t count = 0;
  for (const Dim& operand : operands) count_atoms(operand, count);
  return Dim::from_atom(
      std::make_shared<const Atom>(Atom{.kind = kind, .operands = std::move(operands), .bounds = bounds}));
}

/// The terms, with the offset as one that has no factors.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.offset() != 0) terms.push_back({dim.offset(), {}});
  return terms;
}

std::optional<Term> divide_exactly(Term term, const Term& divisor) {
  if (floor_mod(term.coefficient, divisor.coefficient) != 0) return std::nullopt;
  term.coefficient = floor_div(term.coefficient, divisor.coefficient);
  for (const AtomRef& wanted : divisor.factors) {
    const auto found = std::find_if(term.factors.begin(), term.factors.end(),
                                    [&](const AtomRef& factor) { return std::is_eq(compare_atoms(factor, wanted)); });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

/// `quotient * divisor + rest`
struct Split {
  Dim quotient;
  Dim rest;
};

/// Takes out the multiples of `divisor` that are plain to see.
Split take_multiples(const Dim& dim, const Dim& divisor) {
  const std::vector<Term> divisor_terms = all_terms(divisor);
  const Term& leading = divisor.is_constant() ? divisor_terms[0] : divisor.terms().back();
  Split split{0, dim};
  for (const Term& term : all_terms(dim)) {
    const std::optional<Term> quotient = divide_exactly(term, leading);
    if (!quotient) continue;
    Dim rest = split.rest - to_dim(*quotient) * divisor;
    // If the divisor is a sum, a multiple is taken out only if every one of its terms was present.
    if (rest.terms().size() + divisor.terms().size() > split.rest.terms().size()) continue;
    split = {split.quotient + to_dim(*quotient), std::move(rest)};
  }
  if (divisor.is_constant() && divisor.value() > 0) {
    const int64_t whole = floor_div(split.rest.offset(), divisor.value());
    split = {split.quotient + whole, split.rest - checked_mul(whole, divisor.value())};
  }
  return split;
}

bool is_remainder_of(const Dim& rest, const Dim& divisor) {
  return provably_non_negative(rest) && provably_non_negative(divisor - rest - 1);
}

/// `dim` is `unit * high + low` with `0 <= low < unit`, and the divisor is `unit * reduced_divisor`.
struct CommonUnit {
  Dim unit;
  Dim high;
  Dim low;
  Dim reduced_divisor;
};

std::optional<CommonUnit> find_common_unit(const Dim& dim, const Dim& divisor) {
  const std::vector<Term> divisor_terms = all_terms(divisor);
  if (divisor_terms.size() != 1 || divisor_terms[0].coefficient <= 0) return std::nullopt;
  const Term& whole = divisor_terms[0];

  std::vector<Term> units;
  for (const Term& term : dim.terms()) {
    Term unit{std::gcd(floor_mod(term.coefficient, whole.coefficient), whole.coefficient), {}};
    std::set_intersection(term.factors.begin(), term.factors.end(), whole.factors.begin(), whole.factors.end(),
                          std::back_inserter(unit.factors),
                          [](const AtomRef& a, const AtomRef& b) { return std::is_lt(compare_atoms(a, b)); });
    if (unit.coefficient > 1 || !unit.factors.empty()) units.push_back(std::move(unit));
  }
  std::stable_sort(units.begin(), units.end(), [](const Term& a, const Term& b) {
    return std::pair(a.factors.size(), a.coefficient) > std::pair(b.factors.size(), b.coefficient);
  });
  for (const Term& term : units) {
    const Dim unit = to_dim(term);
    if (unit == divisor || unit.bounds().min < 0) continue;
    const Split split = take_multiples(dim, unit);
    if (split.rest == 0 || is_remainder_of(split.rest, unit))
      return CommonUnit{unit, split.quotient, split.rest, take_multiples(divisor, unit).quotient};
  }
  return std::nullopt;
}

/// The atom, if `dim` is one of that kind plus a constant.
const Atom* shifted_atom(const Dim& dim, Kind kind) {
  if (dim.terms().size() != 1) return nullptr;
  const Term& term = dim.terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 && term.factors[0]->kind == kind ? term.factors[0].get()
                                                                                            : nullptr;
}

bool is_multiple(const Dim& dim, const Dim& divisor) { return take_multiples(dim, divisor).rest == 0; }

Dim divide_rest(const Dim& rest, const Dim& divisor) {
  if (rest == 0 || is_remainder_of(rest, divisor)) return 0;
  if (const auto common = find_common_unit(rest, divisor)) return floor_div(common->high, common->reduced_divisor);
  if (divisor.bounds().min >= 0) {
    // (x / y + c) / z -> (x + c y) / (y z)
    if (const Atom* inner = shifted_atom(rest, Kind::kFloorDiv);
        inner != nullptr && inner->operands[1].bounds().min >= 0)
      return floor_div(inner->operands[0] + inner->operands[1] * rest.offset(), inner->operands[1] * divisor);
    // mod(x, y z) / z -> mod(x / z, y)
    if (const Atom* inner = shifted_atom(rest, Kind::kMod); inner != nullptr && rest.offset() == 0 &&
                                                            inner->operands[1].bounds().min >= 0 &&
                                                            is_multiple(inner->operands[1], divisor))
      return floor_mod(floor_div(inner->operands[0], divisor), floor_div(inner->operands[1], divisor));
  }
  return make_atom(Kind::kFloorDiv, {rest, divisor});
}

void add_broadcast_operands(const Dim& dim, std::vector<Dim>& operands) {
  const Atom* atom = dim.as_atom();
  for (const Dim& operand : atom != nullptr && atom->kind == Kind::kBroadcast ? atom->operands : std::vector{dim})
    if (std::find(operands.begin(), operands.end(), operand) == operands.end()) operands.push_back(operand);
}

/// Whether `dim` is 1 wherever `other` is, as `min(other, 512)` is.
bool is_capped_copy(const Dim& dim, const Dim& other) {
  return provably(less_equal(dim, other)) && provably(less_equal(min(other, 1), dim));
}

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_div(a.value(), b.value());
  if (b == 0) return 0;
  if (b.bounds().max < 0) return floor_div(-a, -b);
  const Split split = take_multiples(a, b);
  return split.quotient + divide_rest(split.rest, b);
}

Dim floor_mod(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_mod(a.value(), b.value());
  if (b == 0) return a;
  if (b.bounds().max < 0) return -floor_mod(-a, -b);
  Dim rest = take_multiples(a, b).rest;
  if (rest == 0 || is_remainder_of(rest, b)) return rest;
  if (const auto common = find_common_unit(rest, b))
    return common->unit * floor_mod(common->high, common->reduced_divisor) + common->low;
  // mod(c +- mod(x, y z), z) -> mod(c +- x, z)
  for (const int sign : {1, -1}) {
    const Dim signed_rest = rest * sign;
    const Atom* inner = shifted_atom(signed_rest, Kind::kMod);
    if (inner != nullptr && is_multiple(inner->operands[1], b))
      return floor_mod(inner->operands[0] * sign + rest.offset(), b);
  }
  if (b.is_constant()) {
    const Interval quotient = atom_bounds(Kind::kFloorDiv, {rest, b});
    if (quotient.min == quotient.max) return rest - b * quotient.min;
  }
  return make_atom(Kind::kMod, {rest, b});
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }

Dim min(const Dim& a, const Dim& b) {
  if (provably(less_equal(a, b))) return a;
  return provably(less_equal(b, a)) ? b : make_atom(Kind::kMin, {a, b});
}

Dim max(const Dim& a, const Dim& b) {
  if (provably(less_equal(b, a))) return a;
  return provably(less_equal(a, b)) ? b : make_atom(Kind::kMax, {a, b});
}

Dim clamp(const Dim& x, const Dim& low, const Dim& high) { return min(max(x, low), high); }

Dim broadcast_dim(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  // A size that cannot be 1 is the result of the broadcast. Prefer a constant one, which is more useful.
  if (b.is_constant()) return b;
  if (provably_not(equal(a, 1)) || is_capped_copy(b, a)) return a;
  if (provably_not(equal(b, 1)) || is_capped_copy(a, b)) return b;
  std::vector<Dim> operands;
  add_broadcast_operands(a, operands);
  add_broadcast_operands(b, operands);
  return make_atom(Kind::kBroadcast, std::move(operands));
}

Dim one_if_equal(const Dim& a, const Dim& b) {
  if (const Truth truth = equal(a, b); truth != Truth::kUnknown) return static_cast<int64_t>(provably(truth));
  return 1 - min(max(a - b, b - a), 1);
}

Dim one_if_less(const Dim& a, const Dim& b) {
  if (const Truth truth = less(a, b); truth != Truth::kUnknown) return static_cast<int64_t>(provably(truth));
  return clamp(b - a, 0, 1);
}

int64_t apply_atom(Kind kind, int64_t a, int64_t b) {
  if (kind == Kind::kFloorDiv) return floor_div(a, b);
  if (kind == Kind::kMod) return floor_mod(a, b);
  if (kind == Kind::kBroadcast) return a == 1 ? b : a;
  return kind == Kind::kMin ? std::min(a, b) : std::max(a, b);
}

Dim apply_atom(Kind kind, const Dim& a, const Dim& b) {
  if (kind == Kind::kFloorDiv) return floor_div(a, b);
  if (kind == Kind::kMod) return floor_mod(a, b);
  if (kind == Kind::kBroadcast) return broadcast_dim(a, b);
  return kind == Kind::kMin ? min(a, b) : max(a, b);
}

}  // namespace temper
