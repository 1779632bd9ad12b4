#include "backends/cuda/loop/host_sizes.h"

#include <algorithm>
#include <map>

#include "loop/program_writer.h"

namespace temper::cuda {
namespace {

/// Longer size expressions are evaluated on the host. The size after five strided layers has about this many parts, and
/// after a centre crop hundreds.
constexpr int kMostPartsInKernel = 24;

int count_parts(const Dim& dim) {
  int count = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomRef& factor : term.factors) {
      ++count;
      for (const Dim& operand : factor->operands) count += count_parts(operand);
    }
  }
  return count;
}

Dim applied(Atom::Kind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case Atom::Kind::kFloorDiv:
      return floor_div(a, b);
    case Atom::Kind::kMod:
      return floor_mod(a, b);
    case Atom::Kind::kMin:
      return min(a, b);
    case Atom::Kind::kMax:
      return max(a, b);
    default:
      return broadcast_dim(a, b);
  }
}

class SizeNamer {
 public:
  explicit SizeNamer(std::vector<std::pair<std::string, Dim>>& definitions) : definitions_(definitions) {}

  void shorten_axis(loop::Axis& axis) {
    axis.extent = shortened(axis.extent);
    if (const Atom* variable = axis.variable.as_symbol()) {
      const std::string name = variable->name;
      axis.variable = variables_[name] = Dim::index(name, axis.extent);
    }
  }

  Dim shortened(const Dim& dim) {
    Dim sum = dim.offset();
    for (const Term& term : dim.terms()) {
      Dim product = term.coefficient;
      for (const AtomRef& factor : term.factors) product *= shortened_atom(factor);
      sum += product;
    }
    return sum;
  }

 private:
  Dim shortened_atom(const AtomRef& atom) {
    const Dim whole = Dim::from_atom(atom);
    if (atom->kind == Atom::Kind::kSymbol) return variables_.contains(atom->name) ? variables_.at(atom->name) : whole;
    bool mentions_axis = false;
    whole.for_each_symbol([&](const Atom& symbol) { mentions_axis |= symbol.extent.has_value(); });
    if (!mentions_axis) return count_parts(whole) > kMostPartsInKernel ? symbol_for(whole, atom->bounds) : whole;
    Dim result = shortened(atom->operands[0]);
    for (const Dim& operand : std::span(atom->operands).subspan(1))
      result = applied(atom->kind, result, shortened(operand));
    return result;
  }

  Dim symbol_for(const Dim& size, Interval bounds) {
    auto found = std::ranges::find(definitions_, size, &std::pair<std::string, Dim>::second);
    if (found == definitions_.end()) found = definitions_.emplace(found, text("@size{}", definitions_.size()), size);
    return Dim::symbol(found->first, bounds);
  }

  std::vector<std::pair<std::string, Dim>>& definitions_;
  std::map<std::string, Dim> variables_;
};

}  // namespace

HostSizes::HostSizes(loop::Program& program) {
  SizeNamer namer(definitions_);
  loop::Program frame = loop::frame_of(program);
  for (auto* axes : {&frame.parallel, &frame.reduced})
    for (loop::Axis& axis : *axes) namer.shorten_axis(axis);
  for (auto* buffers : {&frame.inputs, &frame.outputs})
    for (loop::Buffer& buffer : *buffers) buffer.span_elements = namer.shortened(buffer.span_elements);
  loop::Program shorter = rewritten(program, std::move(frame), [&](const Dim& dim) { return namer.shortened(dim); });
  if (!definitions_.empty()) program = std::move(shorter);
}

Bindings HostSizes::added_to(Bindings bindings) const {
  for (const auto& [name, size] : definitions_) bindings[name] = size.evaluate(bindings);
  return bindings;
}

}  // namespace temper::cuda
