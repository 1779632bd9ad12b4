// A sequence of tensors, in terms of plain tensors.
//
// While its length and the positions used are constants it is a list, and costs nothing at run time. Otherwise it is
// packed: all elements in one vector, and an i64 table with a row for the shape of each, padded with -1.
#pragma once

#include "ir/builder.h"

namespace temper::onnx {

struct Item;

/// What all the elements of a sequence have in common.
struct ElementType {
  DType dtype = DType::kF32;
  std::optional<Ints> sizes;  ///< Nothing if ranks may differ, and -1 where sizes may.
  bool is_vacuous = false;    ///< The sequence is known to be empty, so any sizes would do.

  static ElementType of(Value element);
  ElementType merged_with(const ElementType& other) const;
  bool operator==(const ElementType&) const = default;
};

/// An immutable value. Positions are i64 scalars, and count from the end if they are negative.
class Sequence {
 public:
  Sequence(DType dtype, Values elements);
  Sequence(ElementType type, Value data, Value shapes) : type_(std::move(type)), data_(data), shapes_(shapes) {}
  /// `x` cut along `axis` into parts whose sizes are in the vector `lengths`.
  static Sequence split(Builder& b, Value x, int axis, Value lengths, KeepDims keep);

  const ElementType& element_type() const { return type_; }
  const std::optional<Values>& list() const { return list_; }
  Dim length() const;
  /// The data and the table of shapes.
  Values pack(Builder& b) const;

  /// Its rank is open if those of the elements may differ.
  Item at(Builder& b, Value position) const;
  Sequence inserted(Builder& b, Value position, const Item& element) const;
  Sequence erased(Builder& b, Value position) const;
  /// The elements joined along `axis`, which is a new one if they are stacked.
  Value joined(Builder& b, int64_t axis, bool stack) const;

 private:
  Dim resolve(Builder& b, Value position, const Dim& highest) const;
  std::set<int> ranks() const;
  /// With `removed` elements from `position` on replaced by those of `added`.
  Sequence spliced(Builder& b, const Dim& position, int removed, const Sequence& added) const;

  ElementType type_;
  std::optional<Values> list_;
  Value data_;
  Value shapes_;
};

}  // namespace temper::onnx
