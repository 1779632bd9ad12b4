// Any scatter as one that addresses whole rows of a matrix by their numbers. That is the form which is fastest on a
// GPU, and in which the runtime can undo it.
#pragma once

#include "ir/builder.h"

namespace temper {

class RowWrite {
 public:
  /// `data` is the shape that the scatter addresses. It is stored as `transpose(data, order)`, with `capacity` as its
  /// first size.
  RowWrite(const Scatter& op, const Shape& data, const Shape& updates, const Values& indices, const Axes& order,
           Dim capacity);

  /// The row of each update, or -1 if it is out of range.
  Value places(Builder& b) const;

  /// What those rows hold. `stored` may have any shape.
  Value read(Builder& b, Value stored, Value places) const;
  Value write(Builder& b, Value stored, Value updates, Value places) const;

 private:
  Value as_rows(Builder& b, Value stored) const;

  Combine combine_;
  Dim capacity_;
  Shape data_;  // Transposed, as the next two are.
  Axes from_;
  Values indices_;  // By axis of the data, and null where `from_` has an axis.
  Shape updates_;
  int outer_rank_;     // The data's axes from this one on make up a row.
  Axes update_order_;  // The axes that make up a row come last.
  Dim row_size_ = 1;
};

/// Replaces the rows of `data`, from `first` on, by `rows`, which may be empty.
Value write_rows(Builder& b, Value data, Value rows, const Dim& first);

}  // namespace temper
