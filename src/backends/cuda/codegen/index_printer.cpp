#include "backends/cuda/codegen/index_printer.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace temper::cuda {
namespace {

double magnitude(int64_t value) { return std::abs(static_cast<double>(value)); }

bool operands_fit_in_int(const Atom& atom) {
  return std::all_of(atom.operands.begin(), atom.operands.end(), fits_in_int);
}

}  // namespace

bool fits_in_int(const Dim& dim) {
  double total = magnitude(dim.offset());
  for (const Term& term : dim.terms()) {
    double product = magnitude(term.coefficient);
    for (const AtomRef& factor : term.factors) {
      product *= std::max({magnitude(factor->bounds.min), magnitude(factor->bounds.max), 1.0});
    }
    total += product;
  }
  return total <= INT32_MAX;
}

std::string_view index_type(const Dim& dim) { return fits_in_int(dim) ? "int" : "i64"; }

std::string integer_literal(int64_t value) {
  return value == Interval::kLowest ? text("({} - 1)", value + 1) : std::to_string(value);
}

void IndexPrinter::define(const Dim& symbol, std::string name, int64_t scale) {
  // The variable of an axis with one point may have been simplified to 0.
  if (const Atom* atom = symbol.as_symbol()) variables_[atom->name] = {std::move(name), scale};
}

const IndexPrinter::Variable& IndexPrinter::variable(const Atom& symbol) const {
  const auto found = variables_.find(symbol.name);
  if (found == variables_.end()) fail(Code::kInternal, "a kernel has no value for {}", quote(symbol.name));
  return found->second;
}

std::string IndexPrinter::operator()(const Dim& dim) const {
  if (dim.is_constant()) return integer_literal(dim.value());
  const bool is_wide = !fits_in_int(dim);
  std::string result;
  const auto add = [&](const std::string& part) {
    if (result.empty()) {
      result = part;
    } else {
      result += part.starts_with('-') ? " - " + part.substr(1) : " + " + part;
    }
  };
  for (const Term& part : dim.terms()) add(term(part, is_wide));
  if (dim.offset() != 0) add(integer_literal(dim.offset()));
  return result;
}

std::string IndexPrinter::operand(const Dim& dim) const {
  const std::string expression = (*this)(dim);
  return expression.find_first_of(" -") == std::string::npos ? expression : "(" + expression + ")";
}

std::string IndexPrinter::all_hold(const std::vector<Dim>& guards) const {
  std::vector<std::string> conditions;
  conditions.reserve(guards.size());
  for (const Dim& guard : guards) conditions.push_back((*this)(guard) + " >= 0");
  return conditions.empty() ? "true" : join(conditions, " && ");
}

std::string IndexPrinter::term(const Term& term, bool is_wide) const {
  int64_t coefficient = term.coefficient;
  std::vector<std::string> factors;
  for (const AtomRef& factor : term.factors) {
    if (factor->kind == Atom::Kind::kSymbol && coefficient % variable(*factor).scale == 0) {
      coefficient /= variable(*factor).scale;
      factors.push_back(variable(*factor).name);
    } else {
      factors.push_back(atom(*factor));
    }
  }
  if (is_wide) factors[0] = text("i64({})", factors[0]);
  const std::string product = join(factors, " * ");
  if (coefficient == 1) return product;
  return coefficient == -1 ? "-" + product : text("{} * {}", integer_literal(coefficient), product);
}

std::string IndexPrinter::atom(const Atom& atom) const {
  const std::string_view type = operands_fit_in_int(atom) ? "int" : "i64";
  const auto fold = [&](std::string_view function) {
    std::string result = (*this)(atom.operands.at(0));
    for (std::size_t i = 1; i < atom.operands.size(); ++i) {
      result = text("{}<{}>({}, {})", function, type, result, (*this)(atom.operands[i]));
    }
    return result;
  };
  switch (atom.kind) {
    case Atom::Kind::kSymbol:
      return text("({} / {})", variable(atom).name, variable(atom).scale);
    case Atom::Kind::kMin:
      return fold("lesser");
    case Atom::Kind::kMax:
      return fold("greater");
    case Atom::Kind::kBroadcast:
      return fold("first_not_one");
    default:
      return division(atom, type);
  }
}

std::string IndexPrinter::division(const Atom& atom, std::string_view type) const {
  const bool is_mod = atom.kind == Atom::Kind::kMod;
  const Dim& a = atom.operands.at(0);
  const Dim& b = atom.operands.at(1);
  // Shifts and masks round down as they should, for negative numbers too.
  if (const auto divisor = static_cast<std::uint64_t>(b.constant().value_or(0));
      std::has_single_bit(divisor) && divisor <= INT32_MAX) {
    return is_mod ? text("({} & {})", operand(a), divisor - 1)
                  : text("({} >> {})", operand(a), std::countr_zero(divisor));
  }
  if (a.bounds().min >= 0 && b.bounds().min > 0) {
    const std::string_view as_unsigned = type == "int" ? "u32" : "u64";
    return text("{}({}({}) {} {}({}))", type, as_unsigned, (*this)(a), is_mod ? '%' : '/', as_unsigned, (*this)(b));
  }
  return text("floor_{}<{}>({}, {})", is_mod ? "mod" : "div", type, (*this)(a), (*this)(b));
}

}  // namespace temper::cuda
