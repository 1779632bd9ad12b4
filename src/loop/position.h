// Where an element is in a tensor, and how the operators that move data relate one position to another.
#pragma once

#include <string>
#include <vector>

#include "ir/type.h"

namespace temper::loop {

/// The coordinates and the row-major offset say the same. Both are kept, because a reshape keeps the offset as it is,
/// while going through coordinates and back would leave divisions that may not cancel.
struct Position {
  std::vector<Dim> coordinates;
  Dim offset;
};

/// A loop variable for each axis of `shape`, named `@<stem>0`, `@<stem>1` and so on. An axis of size 1 gets 0.
std::vector<Dim> variables_over(const Shape& shape, std::string_view stem);

Dim dot(const std::vector<Dim>& coordinates, const Shape& strides);
Position position_in(const Shape& shape, std::vector<Dim> coordinates);
/// The same element, when a tensor of shape `from` is read as one of shape `to`.
Position reshaped(const Position& position, const Shape& from, const Shape& to);
/// The element of an operand that is broadcast to this element of the result.
Position unbroadcast(const Position& position, const Shape& result, const Shape& operand);

/// The shape without its axes of size 1.
Shape squeezed(const Shape& shape);
bool is_known_empty(const Shape& shape);

/// Whether further index arithmetic on the position could make it grow beyond reason.
bool is_intricate(const Position& position);

/// The number of elements with a guess for each symbol, for weighing costs. It is at least 1.
double typical_count(const Shape& shape);

}  // namespace temper::loop
