// Indented source text.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "support/text.h"

namespace temper::cuda {

class Writer {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> pattern, Args&&... args) {
    write(vtext(pattern.get(), fmt::make_format_args(args...)));
  }

  /// A line that ends in an opening brace.
  template <class... Args>
  void open(fmt::format_string<Args...> pattern, Args&&... args) {
    write(vtext(pattern.get(), fmt::make_format_args(args...)) + " {");
    ++depth_;
  }

  void close(std::string_view after = "") {
    --depth_;
    write("}" + std::string(after));
  }

  std::string take() { return std::move(text_); }

 private:
  void write(const std::string& content) {
    if (!content.empty()) text_.append(2 * depth_, ' ');
    text_ += content + '\n';
  }

  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace temper::cuda
