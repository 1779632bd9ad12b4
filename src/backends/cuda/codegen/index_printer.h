// `Dim`s as C expressions. Each is computed in 32 bits if the bounds of its parts prove that safe, and else in 64.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dim.h"

namespace temper::cuda {

/// Whether `dim` and every partial sum and product on the way to it fit in an `int`.
bool fits_in_int(const Dim& dim);
/// "int" or "i64".
std::string_view index_type(const Dim& dim);
/// Valid C for any value, the lowest included.
std::string integer_literal(int64_t value);

class IndexPrinter {
 public:
  /// From now on `symbol` is the C expression `name`, which holds `scale` times its value. Its type must be at least
  /// as wide as `index_type(scale * symbol)`.
  void define(const Dim& symbol, std::string name, int64_t scale = 1);

  std::string operator()(const Dim& dim) const;
  /// The same, in parentheses if operator precedence needs them.
  std::string operand(const Dim& dim) const;
  /// The condition that each is at least 0.
  std::string all_hold(const std::vector<Dim>& guards) const;

 private:
  struct Variable {
    std::string name;
    int64_t scale = 1;
  };

  const Variable& variable(const Atom& symbol) const;
  std::string term(const Term& term, bool is_wide) const;
  std::string atom(const Atom& atom) const;
  std::string division(const Atom& atom, std::string_view type) const;

  std::map<std::string, Variable, std::less<>> variables_;
};

}  // namespace temper::cuda
