// One view of a Protocol Buffers message, whether its file is binary or text. Caffe, TensorFlow and UFF come in both.
// There is no schema: each access gives the field's name, its number and, by the function it calls, its type.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "import/layers/text_message.h"
#include "import/wire.h"
#include "support/integers.h"
#include "temper/tensor.h"

namespace temper {

struct Key {
  std::string_view name;
  int number = 0;
};

/// The names of an enum's values, with their numbers.
using EnumNames = std::span<const Key>;

/// Copies are cheap. A binary message refers to the file's bytes, which must outlive it. A faulty message throws when
/// it is reached. An absent field reads as empty or zero, and of several values the last counts.
class Message {
 public:
  Message() = default;
  /// `what` is for errors, such as "Caffe weights file".
  static Message from_binary(std::string_view bytes, std::string_view what);
  static Message from_text(std::string_view bytes);

  bool has(Key key) const;
  std::vector<Message> children(Key key) const;
  Message child(Key key) const;
  std::vector<std::string_view> strings(Key key) const;
  std::string_view string(Key key) const;
  /// Also for bools and enums.
  Ints integers(Key key, EnumNames names = {}) const;
  int64_t integer(Key key, EnumNames names = {}) const;
  /// A vector of f32 or f64, whichever the field is declared as.
  Tensor reals(Key key, DType dtype) const;

  /// Null for a binary message.
  const TextField* as_text() const { return text_.get(); }

 private:
  std::vector<const TextField*> text_fields(Key key, bool is_message) const;
  std::vector<WireField> wire_fields(Key key) const;

  std::shared_ptr<const TextField> text_;
  std::shared_ptr<const WireMessage> wire_;
};

/// Numbers as the text form and people write them. Integers include `true`, `false` and hexadecimal; reals include
/// `1.5f`, `inf` and `nan`.
std::optional<int64_t> parse_integer(std::string_view word);
std::optional<double> parse_real(std::string_view word);

}  // namespace temper
