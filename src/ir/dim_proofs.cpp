// What can be proved about a Dim: numeric bounds first, then bounds that are themselves expressions.
#include <algorithm>
#include <array>

#include "ir/dim_internal.h"
#include "support/hash.h"

namespace temper {
namespace {

constexpr int64_t kLowest = Interval::kLowest;
constexpr int64_t kHighest = Interval::kHighest;

bool is_infinite(int64_t bound) { return bound == kLowest || bound == kHighest; }

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t result = 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &result))
    return (a < 0) == (b < 0) ? kHighest : kLowest;
  return result;
}

/// Gives `unknown` where the sum has no finite value.
int64_t add_bounds(int64_t a, int64_t b, int64_t unknown) {
  int64_t result = 0;
  return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &result) ? unknown : result;
}

Interval multiply(Interval a, Interval b) {
  const auto [low, high] = std::minmax({saturating_mul(a.min, b.min), saturating_mul(a.min, b.max),
                                        saturating_mul(a.max, b.min), saturating_mul(a.max, b.max)});
  return {low, high};
}

Interval quotient_bounds(Interval a, Interval b) {
  if (b.min < 0) return {};
  const int64_t least = std::max<int64_t>(b.min, 1);
  const int64_t most = std::max<int64_t>(b.max, 1);
  Interval result{is_infinite(a.min) ? kLowest : floor_div(a.min, a.min < 0 ? least : most),
                  is_infinite(a.max) ? kHighest : floor_div(a.max, a.max < 0 ? most : least)};
  if (b.min == 0) result = {std::min<int64_t>(result.min, 0), std::max<int64_t>(result.max, 0)};
  return result;
}

Interval remainder_bounds(Interval a, Interval b) {
  if (b.min < 0) return {};
  const int64_t below_divisor = b.max == kHighest ? kHighest : std::max<int64_t>(b.max, 1) - 1;
  return {0, a.min >= 0 ? std::min(a.max, below_divisor) : below_divisor};
}

/// One of a few fixed choices of values for all symbols, each within its bounds. Most claims that cannot be proved are
/// plainly false at one of them, which is far cheaper to see than that the search for a proof fails.
class SamplePoint {
 public:
  static bool any_makes_negative(const Dim& dim) {
    for (int point = 0; point < 4; ++point)
      if (SamplePoint(point).value(dim).value_or(0) < 0) return true;
    return false;
  }

 private:
  explicit SamplePoint(int point) : point_(point) {}

  /// Nothing on overflow, or where a loop is empty or a divisor zero, since proofs take neither to happen.
  std::optional<int64_t> value(const Dim& dim) const {
    int64_t sum = dim.offset();
    for (const Term& term : dim.terms()) {
      int64_t product = term.coefficient;
      for (const AtomRef& factor : term.factors) {
        const auto each = factor->kind == Atom::Kind::kSymbol ? symbol_value(*factor) : function_value(*factor);
        if (!each || __builtin_mul_overflow(product, *each, &product)) return std::nullopt;
      }
      if (__builtin_add_overflow(sum, product, &sum)) return std::nullopt;
    }
    return sum;
  }

  /// Every symbol is low at the first sample point and high at the second. At the others, its value is derived from its
  /// name.
  std::optional<int64_t> symbol_value(const Atom& symbol) const {
    const auto spread = static_cast<int64_t>(hash_text(symbol.name) % 512);
    const bool is_high = point_ < 2 ? point_ == 1 : (spread + point_) % 2 == 0;
    if (!symbol.extent)
      return std::min(std::max<int64_t>(is_high ? 1000 + spread : point_, symbol.bounds.min), symbol.bounds.max);
    const auto extent = value(*symbol.extent);
    if (!extent || *extent < 1) return std::nullopt;
    return is_high ? *extent - 1 : 0;
  }

  std::optional<int64_t> function_value(const Atom& atom) const {
    const bool divides = atom.kind == Atom::Kind::kFloorDiv || atom.kind == Atom::Kind::kMod;
    std::optional<int64_t> result = value(atom.operands[0]);
    for (size_t i = 1; result && i < atom.operands.size(); ++i) {
      const auto next = value(atom.operands[i]);
      if (!next || (divides && *next < 1)) return std::nullopt;
      result = apply_atom(atom.kind, *result, *next);
    }
    return result;
  }

  int point_;
};

/// A search for a proof that a Dim is not negative. It replaces one atom at a time by a bound on it that can only
/// lower the whole, and gives up after a fixed number of tries.
class Prover {
 public:
  bool is_non_negative(const Dim& dim) {
    const Interval bounds = dim.bounds();
    if (bounds.min >= 0) return true;
    if (bounds.max < 0 || --tries_left_ < 0 || dim.terms().size() > kMostTerms || SamplePoint::any_makes_negative(dim))
      return false;

    // Compound atoms go first, as they may hide loop variables; then those, whose extents may hide other symbols.
    std::vector<AtomRef> atoms;
    for (const Term& term : dim.terms()) {
      for (const AtomRef& factor : term.factors)
        if (std::ranges::none_of(atoms, [&](const AtomRef& seen) { return std::is_eq(compare_atoms(seen, factor)); }))
          atoms.push_back(factor);
    }
    for (int round = 0; round < 3; ++round)
      for (const AtomRef& atom : atoms)
        if (round_of(*atom) == round && try_bounding(dim, atom)) return true;
    return false;
  }

 private:
  /// Each try takes time with the square of the terms. What is not proved is checked when sizes are bound.
  static constexpr size_t kMostTerms = 48;

  static int round_of(const Atom& atom) { return atom.kind != Atom::Kind::kSymbol ? 0 : atom.extent ? 1 : 2; }

  static Dim scale_of(const Dim& dim, const AtomRef& atom) {
    std::vector<Term> terms;
    int64_t offset = 0;
    for (const Term& term : dim.terms()) {
      const auto found = std::find_if(term.factors.begin(), term.factors.end(),
                                      [&](const AtomRef& factor) { return std::is_eq(compare_atoms(factor, atom)); });
      if (found == term.factors.end()) continue;
      if (term.factors.size() == 1) {
        offset = term.coefficient;
      } else {
        std::vector<AtomRef>& factors = terms.emplace_back(term).factors;
        factors.erase(factors.begin() + (found - term.factors.begin()));
      }
    }
    return Dim::from_terms(std::move(terms), offset);
  }

  /// With `dim` as `scale * atom + rest`.
  bool try_bounding(const Dim& dim, const AtomRef& atom) {
    if (tries_left_ < 0) return false;
    const Dim scale = scale_of(dim, atom);
    const Interval scale_bounds = scale.bounds();
    if (scale_bounds.min < 0 && scale_bounds.max > 0) return false;
    const bool wants_upper = scale_bounds.max <= 0;
    const Dim rest = dim - scale * Dim::from_atom(atom);
    const auto holds_at = [&](const Dim& bound) { return is_non_negative(scale * bound + rest); };
    const std::vector<Dim>& operands = atom->operands;

    switch (atom->kind) {
      case Atom::Kind::kSymbol: {
        if (wants_upper && atom->extent) return holds_at(*atom->extent - 1);
        // Beyond the numeric bounds, this only gains where the symbol is in several terms.
        const int64_t bound = wants_upper ? atom->bounds.max : atom->bounds.min;
        return (atom->extent || scale.terms().size() + static_cast<size_t>(scale.offset() != 0) > 1) &&
               !is_infinite(bound) && holds_at(bound);
      }
      case Atom::Kind::kMin:
      case Atom::Kind::kMax:
        if (wants_upper == (atom->kind == Atom::Kind::kMin))
          return std::any_of(operands.begin(), operands.end(), holds_at);
        return std::all_of(operands.begin(), operands.end(), holds_at);
      case Atom::Kind::kBroadcast:
        return std::all_of(operands.begin(), operands.end(), holds_at);
      case Atom::Kind::kMod:
        if (operands[1].bounds().min < 0) return false;
        if (!wants_upper) return holds_at(0);
        return holds_at(operands[1] - 1) || (operands[0].bounds().min >= 0 && holds_at(operands[0]));
      case Atom::Kind::kFloorDiv: {
        // x - y < y * floordiv(x, y) <= x. The whole is an integer, so it is enough that y times it is above -y.
        const Dim& y = operands[1];
        if (y.bounds().min < 0) return false;
        return is_non_negative(scale * (wants_upper ? operands[0] : operands[0] - y + 1) + rest * y + y - 1);
      }
    }
    return false;
  }

  int tries_left_ = 32;
};

}  // namespace

Interval Dim::bounds() const {
  Interval sum{offset_, offset_};
  for (const Term& term : terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomRef& factor : term.factors) product = multiply(product, factor->bounds);
    sum = {add_bounds(sum.min, product.min, kLowest), add_bounds(sum.max, product.max, kHighest)};
  }
  return sum;
}

Interval atom_bounds(Atom::Kind kind, const std::vector<Dim>& operands) {
  Interval result = operands[0].bounds();
  for (size_t i = 1; i < operands.size(); ++i) {
    const Interval a = result;
    const Interval b = operands[i].bounds();
    if (kind == Atom::Kind::kFloorDiv) result = quotient_bounds(a, b);
    if (kind == Atom::Kind::kMod) result = remainder_bounds(a, b);
    if (kind == Atom::Kind::kMin) result = {std::min(a.min, b.min), std::min(a.max, b.max)};
    if (kind == Atom::Kind::kMax) result = {std::max(a.min, b.min), std::max(a.max, b.max)};
    if (kind == Atom::Kind::kBroadcast) result = {std::min(a.min, b.min), std::max(a.max, b.max)};
  }
  return result;
}

bool provably_non_negative(const Dim& dim) {
  try {
    return Prover().is_non_negative(dim);
  } catch (const Error&) {
    return false;  // The search overflowed, which proves nothing.
  }
}

Truth less_equal(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value() ? Truth::kYes : Truth::kNo;
  // Exporters write "to the end" as the extremes of int64, with which no arithmetic can be done.
  constexpr int64_t kHuge = int64_t{1} << 62;
  if ((b.is_constant() && b.value() >= kHuge) || (a.is_constant() && a.value() <= -kHuge)) return Truth::kYes;
  if ((a.is_constant() && a.value() >= kHuge) || (b.is_constant() && b.value() <= -kHuge)) return Truth::kNo;
  const Dim gap = b - a;
  if (provably_non_negative(gap)) return Truth::kYes;
  return provably_non_negative(-gap - 1) ? Truth::kNo : Truth::kUnknown;
}

Truth less(const Dim& a, const Dim& b) {
  const Truth opposite = less_equal(b, a);
  return opposite == Truth::kUnknown ? opposite : provably(opposite) ? Truth::kNo : Truth::kYes;
}

Truth equal(const Dim& a, const Dim& b) {
  if (a == b) return Truth::kYes;
  const Truth at_most = less_equal(a, b);
  if (provably_not(at_most)) return Truth::kNo;
  const Truth at_least = less_equal(b, a);
  return provably_not(at_least) || provably(at_most) ? at_least : Truth::kUnknown;
}

Truth divisible(const Dim& a, const Dim& divisor) { return equal(floor_mod(a, divisor), 0); }

}  // namespace temper
