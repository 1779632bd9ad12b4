// The text form of Protocol Buffers, read without a schema: every fork of Caffe and every plugin has fields of its own.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace temper {

/// `name: value` or `name { children }`. A list in brackets becomes one field for each item.
struct TextField {
  std::string name;
  std::string value;  ///< A string without its quotes and escapes, or a number or a word as it was written.
  std::vector<TextField> children;
  bool is_message = false;
  int line = 0;
  int column = 0;
};

/// The whole text, in UTF-8 or UTF-16, as one nameless message. A syntax error gives its line and column.
TextField parse_text_message(std::string_view bytes);

/// Whether the bytes are text whose first field has one of these names. The rest may be faulty.
bool starts_with_text_field(std::string_view bytes, std::initializer_list<std::string_view> names);

}  // namespace temper
