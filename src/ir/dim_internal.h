// What the source files of `Dim` share.
#pragma once

#include "ir/dim.h"

namespace temper {

std::strong_ordering compare_atoms(const AtomRef& a, const AtomRef& b);

/// Here a term may have no factors.
Dim to_dim(const Term& term);
Dim without_factor(Term term, size_t factor);

/// The function that an atom of this kind stands for.
int64_t apply_atom(Atom::Kind kind, int64_t a, int64_t b);
Dim apply_atom(Atom::Kind kind, const Dim& a, const Dim& b);

Interval atom_bounds(Atom::Kind kind, const std::vector<Dim>& operands);
bool provably_non_negative(const Dim& dim);

}  // namespace temper
