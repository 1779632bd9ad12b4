// The attributes of a node, and the tensors among them.
#pragma once

#include "import/layers/fields.h"
#include "import/layers/message.h"
#include "ir/builder.h"

namespace temper::tensorflow {

struct Attributes {
  /// A type is a word that `dtype_field` reads. A shape is its sizes, and is left out if its rank is unknown.
  Fields fields;
  /// The tensor of a `Const`. It is only decoded if it is needed, since most that are not hold strings.
  Message tensor;
};

Attributes read_attributes(const Message& node);
Value read_tensor(Builder& b, const Message& tensor);

}  // namespace temper::tensorflow
