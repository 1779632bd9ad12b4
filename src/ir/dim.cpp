// The canonical form of a Dim: sums and products, and reading them back.
#include "ir/dim.h"

#include <algorithm>
#include <cctype>

#include "ir/dim_internal.h"

namespace temper {
namespace {

using Order = std::strong_ordering;

// Shapes of real models have a handful of terms. These limits stop a file from multiplying sums without end.
constexpr size_t kMaxTerms = 4096;
constexpr size_t kMaxFactors = 64;

template <class T, class Compare>
Order compare_lists(std::span<const T> a, std::span<const T> b, Compare compare) {
  if (a.size() != b.size()) return a.size() <=> b.size();
  for (size_t i = 0; i < a.size(); ++i)
    if (const Order order = compare(a[i], b[i]); std::is_neq(order)) return order;
  return Order::equal;
}

Order compare_factors(const Term& a, const Term& b) {
  return compare_lists<AtomRef>(a.factors, b.factors, compare_atoms);
}

/// Sorts, adds up like terms and drops zeros.
void collect(std::vector<Term>& terms) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return std::is_lt(compare_factors(a, b)); });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && std::is_eq(compare_factors(merged.back(), term))) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  terms = std::move(merged);
}

bool contains_term(const Dim& sum, const Term& wanted) {
  return std::any_of(sum.terms().begin(), sum.terms().end(), [&](const Term& term) {
    return term.coefficient == wanted.coefficient && std::is_eq(compare_factors(term, wanted));
  });
}

/// m*y*floordiv(x,y) + m*mod(x,y) -> m*x. This undoes a reshape that split an axis.
/// x + mod(-x,k) -> k*ceildiv(x,k). This is a size that is padded to a multiple.
std::optional<Dim> rejoin_division(const Dim& sum) {
  // The arithmetic below makes sums of its own, which must stay as they are.
  thread_local bool is_rejoining = false;
  if (is_rejoining || sum.terms().size() < 2) return std::nullopt;
  struct Scope {
    Scope() { is_rejoining = true; }
    ~Scope() { is_rejoining = false; }
  } const scope;

  for (const Term& term : sum.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind != Atom::Kind::kMod) continue;
      const Dim multiple = without_factor(term, i);
      const auto is_present = [&](const Dim& part) {
        return !part.is_constant() && std::all_of(part.terms().begin(), part.terms().end(),
                                                  [&](const Term& each) { return contains_term(sum, each); });
      };
      const Dim& x = atom.operands[0];
      const Dim& y = atom.operands[1];
      if (const Dim quotient = multiple * y * floor_div(x, y); is_present(quotient))
        return sum - quotient - to_dim(term) + multiple * x;
      if (multiple == 1 && y.is_constant() && is_present(-x)) return sum - to_dim(term) + x + y * ceil_div(-x, y);
    }
  }
  return std::nullopt;
}

int64_t evaluate_atom(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const auto found = bindings.find(atom.name);
    if (found == bindings.end()) fail(Code::kInvalidModel, "the dimension {} has no value", quote(atom.name));
    return found->second;
  }
  int64_t result = atom.operands[0].evaluate(bindings);
  for (size_t i = 1; i < atom.operands.size(); ++i)
    result = apply_atom(atom.kind, result, atom.operands[i].evaluate(bindings));
  return result;
}

std::string atom_text(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '@'; };
    const bool is_identifier = !atom.name.empty() && std::isdigit(static_cast<unsigned char>(atom.name[0])) == 0 &&
                               std::all_of(atom.name.begin(), atom.name.end(), is_plain);
    return is_identifier ? atom.name : quote(atom.name);
  }
  constexpr std::array<std::string_view, 6> kNames = {"", "floordiv", "mod", "min", "max", "broadcast"};
  return text("{}({})", kNames.at(static_cast<size_t>(atom.kind)), join(atom.operands, ","));
}

using Replacement = std::function<std::optional<Dim>(const Atom&)>;

/// Nothing if the atom stays as it is.
std::optional<Dim> substitute_atom(const Atom& atom, const Replacement& replacement) {
  if (atom.kind == Atom::Kind::kSymbol) {
    if (std::optional<Dim> value = replacement(atom)) return value;
    if (!atom.extent || atom.extent->is_constant()) return std::nullopt;
    const Dim extent = atom.extent->substitute(replacement);
    return extent == *atom.extent ? std::nullopt : std::optional(Dim::index(atom.name, extent));
  }
  std::vector<Dim> operands;
  bool has_changed = false;
  for (const Dim& operand : atom.operands) {
    operands.push_back(operand.substitute(replacement));
    has_changed |=
        operands.back().offset() != operand.offset() || operands.back().terms().data() != operand.terms().data();
  }
  if (!has_changed) return std::nullopt;
  Dim result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) result = apply_atom(atom.kind, result, operands[i]);
  return result;
}

}  // namespace

Order compare_atoms(const AtomRef& a, const AtomRef& b) {
  if (a == b) return Order::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Atom::Kind::kSymbol) return a->name <=> b->name;
  return compare_lists<Dim>(a->operands, b->operands, [](const Dim& x, const Dim& y) { return x.compare_form(y); });
}

Dim to_dim(const Term& term) { return term.factors.empty() ? Dim(term.coefficient) : Dim::from_terms({term}, 0); }

Dim without_factor(Term term, size_t factor) {
  term.factors.erase(term.factors.begin() + static_cast<std::ptrdiff_t>(factor));
  return to_dim(term);
}

Dim Dim::symbol(std::string name, Interval bounds) {
  return from_atom(std::make_shared<const Atom>(Atom{.name = std::move(name), .bounds = bounds}));
}

Dim Dim::index(std::string name, const Dim& extent) {
  const int64_t most = extent.bounds().max;
  const Interval bounds{0, most == Interval::kHighest ? most : std::max<int64_t>(most, 1) - 1};
  return from_atom(std::make_shared<const Atom>(Atom{.name = std::move(name), .extent = extent, .bounds = bounds}));
}

Dim Dim::from_atom(AtomRef atom) {
  Dim result;
  result.terms_ = std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}});
  return result;
}

Dim Dim::from_terms(std::vector<Term> terms, int64_t offset) {
  for (Term& term : terms) {
    if (term.factors.size() > kMaxFactors)
      fail(Code::kUnsupported, "a size is a product of more than {} dynamic sizes", kMaxFactors);
    std::sort(term.factors.begin(), term.factors.end(),
              [](const AtomRef& a, const AtomRef& b) { return std::is_lt(compare_atoms(a, b)); });
  }
  collect(terms);
  if (terms.size() > kMaxTerms) fail(Code::kUnsupported, "a size is a sum of more than {} terms", kMaxTerms);
  Dim result(offset);
  if (!terms.empty()) result.terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
  const std::optional<Dim> rejoined = rejoin_division(result);
  return rejoined ? from_terms({rejoined->terms().begin(), rejoined->terms().end()}, rejoined->offset()) : result;
}

std::optional<int64_t> Dim::constant() const { return is_constant() ? std::optional(offset_) : std::nullopt; }

int64_t Dim::value() const {
  if (!is_constant()) fail(Code::kUnsupported, "a fixed size is needed here, but {} is dynamic", *this);
  return offset_;
}

const Atom* Dim::as_atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const Atom* Dim::as_symbol() const {
  const Atom* atom = as_atom();
  return atom != nullptr && atom->kind == Atom::Kind::kSymbol ? atom : nullptr;
}

std::span<const Term> Dim::terms() const { return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>(); }

int64_t Dim::evaluate(const Bindings& bindings) const {
  int64_t sum = offset_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& factor : term.factors) product = checked_mul(product, evaluate_atom(*factor, bindings));
    sum = checked_add(sum, product);
  }
  return sum;
}

Dim Dim::substitute(const Replacement& replacement) const {
  std::vector<Term> sum;
  int64_t offset = offset_;
  bool has_changed = false;
  for (const Term& term : terms()) {
    Term kept{term.coefficient, {}};
    std::optional<Dim> product;
    for (const AtomRef& factor : term.factors) {
      if (const std::optional<Dim> value = substitute_atom(*factor, replacement)) {
        product = product ? *product * *value : *value;
      } else {
        kept.factors.push_back(factor);
      }
    }
    if (!product) {
      sum.push_back(std::move(kept));
      continue;
    }
    has_changed = true;
    const Dim whole = *product * to_dim(kept);
    sum.insert(sum.end(), whole.terms().begin(), whole.terms().end());
    offset = checked_add(offset, whole.offset());
  }
  return has_changed ? from_terms(std::move(sum), offset) : *this;
}

Dim Dim::substitute(const Bindings& bindings) const {
  return substitute([&](const Atom& symbol) -> std::optional<Dim> {
    const auto found = bindings.find(symbol.name);
    return found == bindings.end() ? std::nullopt : std::optional<Dim>(found->second);
  });
}

void Dim::for_each_symbol(const std::function<void(const Atom&)>& visit) const {
  for (const Term& term : terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind == Atom::Kind::kSymbol) visit(*factor);
      for (const Dim& operand : factor->operands) operand.for_each_symbol(visit);
    }
  }
}

bool Dim::depends_on(std::string_view symbol) const {
  bool found = false;
  for_each_symbol([&](const Atom& atom) { found |= atom.name == symbol; });
  return found;
}

std::string Dim::str() const {
  std::string result;
  for (const Term& term : terms()) {
    if (term.coefficient > 0 && !result.empty()) result += '+';
    if (term.coefficient == -1) result += '-';
    if (term.coefficient != 1 && term.coefficient != -1) result += text("{}*", term.coefficient);
    for (size_t i = 0; i < term.factors.size(); ++i) result += (i == 0 ? "" : "*") + atom_text(*term.factors[i]);
  }
  if (result.empty()) return text("{}", offset_);
  return offset_ == 0 ? result : text("{}{:+}", result, offset_);
}

bool Dim::operator==(const Dim& other) const { return offset_ == other.offset_ && std::is_eq(compare_form(other)); }

Order Dim::compare_form(const Dim& other) const {
  if (terms_ != other.terms_) {
    const Order order = compare_lists<Term>(terms(), other.terms(), [](const Term& a, const Term& b) {
      const Order by_factors = compare_factors(a, b);
      return std::is_neq(by_factors) ? by_factors : a.coefficient <=> b.coefficient;
    });
    if (std::is_neq(order)) return order;
  }
  return offset_ <=> other.offset_;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  const int64_t offset = checked_add(a.offset(), b.offset());
  if (a.is_constant() && b.is_constant()) return offset;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Dim::from_terms(std::move(terms), offset);
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  const int64_t offset = checked_mul(a.offset(), b.offset());
  if (a.is_constant() && b.is_constant()) return offset;
  if (a.terms().size() * b.terms().size() > kMaxTerms)
    fail(Code::kUnsupported, "a size is a sum of more than {} terms", kMaxTerms);

  std::vector<Term> terms;
  const auto add_scaled = [&](const Dim& sum, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : sum.terms()) terms.push_back({checked_mul(term.coefficient, scale), term.factors});
  };
  add_scaled(a, b.offset());
  add_scaled(b, a.offset());
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& product = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), x.factors});
      product.factors.insert(product.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Dim::from_terms(std::move(terms), offset);
}

std::optional<Linear> linear_in(const Dim& dim, const Dim& variable) {
  const Atom* symbol = variable.as_symbol();
  TEMPER_CHECK(symbol != nullptr);
  Linear result{0, dim.offset()};
  for (const Term& term : dim.terms()) {
    const auto found = std::find_if(term.factors.begin(), term.factors.end(), [&](const AtomRef& factor) {
      return factor->kind == Atom::Kind::kSymbol && factor->name == symbol->name;
    });
    const bool is_scaled = found != term.factors.end();
    const Dim part = is_scaled ? without_factor(term, found - term.factors.begin()) : to_dim(term);
    if (part.depends_on(symbol->name)) return std::nullopt;
    (is_scaled ? result.coefficient : result.rest) += part;
  }
  return result;
}

}  // namespace temper
