// Reads the parts of the text form that name no value: numbers, sizes, types and tensors.
#pragma once

#include <map>

#include "ir/text.h"
#include "ir/text/tokens.h"

namespace temper::graph_text {

class LiteralReader {
 public:
  LiteralReader(Tokens& tokens, const LoadWeight& load_weight) : tokens_(tokens), load_weight_(load_weight) {}

  bool boolean();
  int64_t integer();
  int small_integer();
  double real();
  DType dtype();
  Dim dim();
  /// A `dim` that may also name the positions of a `Reindex`.
  Dim index();
  TensorType type();
  Tensor tensor();
  /// `n in [1,8]`
  void declare_symbol();

  /// A number with its sign, whose type is not known yet.
  std::string number();
  static Tensor scalar(std::string_view number, DType dtype);

  /// `[item, item]`
  template <class T>
  std::vector<T> list(T (LiteralReader::*read_item)()) {
    std::vector<T> items;
    tokens_.expect("[");
    tokens_.list_until("]", [&] { items.push_back((this->*read_item)()); });
    return items;
  }

 private:
  int64_t bound();
  std::string symbol_name();
  Dim product();
  Dim factor();
  Dim function();

  Tokens& tokens_;
  const LoadWeight& load_weight_;
  std::map<std::string, Dim> symbols_;
  bool is_in_index_ = false;
};

}  // namespace temper::graph_text
