// `Dim`: an integer expression over named symbols. It is a size in a shape, and an index in a loop.
//
// A Dim is an immutable value in canonical form: a sum of terms, each a coefficient times a sorted product of atoms.
// `==` compares that form, so `true` is a proof and `false` is not; ask `equal` and `less` for an answer in three
// values. Arithmetic that overflows 64 bits throws.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/integers.h"

namespace temper {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// Both ends are included. The extremes of int64 mean no bound.
struct Interval {
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  int64_t min = kLowest;
  int64_t max = kHighest;

  bool operator==(const Interval&) const = default;
};

/// Values of symbols, by name.
using Bindings = std::map<std::string, int64_t, std::less<>>;

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomRef> factors;  ///< Never empty. A square is there twice.
};

class Dim {
 public:
  Dim(int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor): a number is a Dim.

  /// Symbols with one name are the same symbol, so a name must always come with the same bounds.
  static Dim symbol(std::string name, Interval bounds = {0, Interval::kHighest});
  /// A symbol that runs from 0 up to, but not including, `extent`: a loop variable.
  static Dim index(std::string name, const Dim& extent);
  static Dim from_atom(AtomRef atom);
  static Dim from_terms(std::vector<Term> terms, int64_t offset);

  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> constant() const;
  /// The value of a Dim that is known to be constant.
  int64_t value() const;
  /// The atom, if this Dim is exactly one atom; `as_symbol` also wants it to be a symbol.
  const Atom* as_atom() const;
  const Atom* as_symbol() const;

  /// The Dim is `offset()` plus the sum of `terms()`.
  std::span<const Term> terms() const;
  int64_t offset() const { return offset_; }

  Interval bounds() const;
  /// Throws if a symbol has no value.
  int64_t evaluate(const Bindings& bindings) const;
  /// Replaces each symbol for which `replacement` gives a value, all at once, and simplifies.
  Dim substitute(const std::function<std::optional<Dim>(const Atom& symbol)>& replacement) const;
  Dim substitute(const Bindings& bindings) const;
  /// Visits every occurrence. The extents of loop variables are not entered.
  void for_each_symbol(const std::function<void(const Atom& symbol)>& visit) const;
  bool depends_on(std::string_view symbol) const;

  /// Such as `4*n+floordiv(h+1,2)`. Names that are not identifiers are quoted.
  std::string str() const;

  bool operator==(const Dim& other) const;
  /// An arbitrary but repeatable total order, for sorting. It says nothing about values.
  std::strong_ordering compare_form(const Dim& other) const;

 private:
  int64_t offset_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind : std::uint8_t { kSymbol, kFloorDiv, kMod, kMin, kMax, kBroadcast };
  Kind kind = Kind::kSymbol;
  std::string name;           ///< Of a symbol.
  std::optional<Dim> extent;  ///< Of a loop variable.
  std::vector<Dim> operands;  ///< Two; a broadcast has two or more.
  Interval bounds;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
inline Dim& operator+=(Dim& a, const Dim& b) { return a = a + b; }
inline Dim& operator*=(Dim& a, const Dim& b) { return a = a * b; }

/// As the functions of the same names on integers. Simplification takes the divisor not to be zero.
Dim floor_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
/// For `b > 0`.
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim clamp(const Dim& x, const Dim& low, const Dim& high);
/// The size that `a` and `b` broadcast to: the first that is not 1. That they are compatible is checked elsewhere.
Dim broadcast_dim(const Dim& a, const Dim& b);

/// 1 or 0, as an expression.
Dim one_if_equal(const Dim& a, const Dim& b);
Dim one_if_less(const Dim& a, const Dim& b);

enum class Truth : std::uint8_t { kNo, kYes, kUnknown };

Truth equal(const Dim& a, const Dim& b);
Truth less(const Dim& a, const Dim& b);
Truth less_equal(const Dim& a, const Dim& b);
Truth divisible(const Dim& a, const Dim& divisor);
inline bool provably(Truth truth) { return truth == Truth::kYes; }
inline bool provably_not(Truth truth) { return truth == Truth::kNo; }

/// `dim` as `coefficient * variable + rest`, where neither part depends on the symbol `variable`.
struct Linear {
  Dim coefficient;
  Dim rest;
};
std::optional<Linear> linear_in(const Dim& dim, const Dim& variable);

}  // namespace temper
