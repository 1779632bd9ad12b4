#include "import/layers/text_message.h"

#include <algorithm>
#include <charconv>

#include "import/text_encoding.h"
#include "support/fail.h"

namespace temper {
namespace {

constexpr int kDeepestNesting = 100;

bool is_word_part(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         c == '-' || c == '+';
}

class TextParser {
 public:
  explicit TextParser(std::string_view bytes) : source_(to_utf8(bytes)), rest_(source_) { skip_spacing(); }

  TextField parse() {
    TextField root{.is_message = true};
    while (!rest_.empty()) read_field(root, 0);
    return root;
  }

  /// Empty unless a field starts here.
  std::string_view first_name() {
    const std::string_view name = take_word();
    return accept(':') || accept('{') || accept('<') ? name : "";
  }

 private:
  void advance(size_t length) {
    for (size_t i = 0; i < length; ++i) {
      const bool ends_line = rest_[i] == '\n' || (rest_[i] == '\r' && !rest_.substr(i).starts_with("\r\n"));
      line_ += static_cast<int>(ends_line);
      column_ = ends_line ? 1 : column_ + static_cast<int>((rest_[i] & 0xc0) != 0x80);
    }
    rest_.remove_prefix(length);
  }

  /// Byte-order marks and no-break spaces count as spacing: text that was pasted together has them anywhere.
  void skip_spacing() {
    while (!rest_.empty()) {
      if (rest_[0] == '#') {
        advance(std::min(rest_.find_first_of("\r\n"), rest_.size()));
      } else if (rest_.starts_with("\xef\xbb\xbf")) {
        rest_.remove_prefix(3);
      } else if (rest_.starts_with("\xc2\xa0")) {
        advance(2);
      } else if (std::string_view(" \t\r\n\f\v\x1a").find(rest_[0]) != std::string_view::npos) {
        advance(1);
      } else {
        return;
      }
    }
  }

  bool accept(char mark) {
    if (!rest_.starts_with(mark)) return false;
    advance(1);
    skip_spacing();
    return true;
  }

  std::string_view take_word() {
    const std::string_view word(rest_.begin(), std::find_if_not(rest_.begin(), rest_.end(), is_word_part));
    advance(word.size());
    skip_spacing();
    return word;
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    const std::string_view found = rest_.substr(0, std::min<size_t>(rest_.find_first_of("\r\n"), 20));
    fail(Code::kInvalidModel, "line {}, column {}: expected {}, but found {}", line_, column_, wanted,
         rest_.empty()   ? "the end of the file"
         : found.empty() ? "the end of the line"
                         : quote(found));
  }

  void read_field(TextField& parent, int depth) {
    if (rest_[0] < 'A' || !is_word_part(rest_[0])) fail_expecting("the name of a field");
    const std::string name(take_word());
    const bool has_colon = accept(':');
    if (!accept('[')) {
      parent.children.push_back(read_value(name, has_colon, depth));
    } else if (!accept(']')) {
      do {
        parent.children.push_back(read_value(name, has_colon, depth));
      } while (accept(','));
      if (!accept(']')) fail_expecting(R"("," or "]")");
    }
    if (!accept(';')) accept(',');
  }

  TextField read_value(const std::string& name, bool has_colon, int depth) {
    TextField field{.name = name, .line = line_, .column = column_};
    if (const char close = accept('{') ? '}' : accept('<') ? '>' : '\0'; close != '\0') {
      if (depth == kDeepestNesting) fail_expecting(text("no more than {} levels of nesting", kDeepestNesting));
      field.is_message = true;
      while (!accept(close)) {
        if (rest_.empty()) fail_expecting(text("\"{}\" to close the {} of line {}", close, name, field.line));
        read_field(field, depth + 1);
      }
    } else if (!has_colon) {
      fail_expecting(text(R"(":" or "{{" after {})", name));
    } else if (at_string()) {
      while (at_string()) read_string(field.value);
    } else if (field.value = take_word(); field.value.empty()) {
      fail_expecting(text("a value for {}", name));
    }
    return field;
  }

  bool at_string() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  void read_string(std::string& value) {
    const char mark = rest_[0];
    for (advance(1); !accept(mark);) {
      if (rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r') fail_expecting("the closing quote of a string");
      const char next = rest_[0];
      advance(1);
      if (next == '\\') {
        read_escape(value);
      } else {
        value += next;
      }
    }
  }

  void read_escape(std::string& value) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"?";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"?";
    const char first = rest_.empty() ? '\0' : rest_[0];
    if (const size_t found = kLetters.find(first); found != std::string_view::npos) {
      value += kMeanings[found];
      return advance(1);
    }
    const bool is_octal = first != 'x' && first != 'u';
    const std::string_view digits = is_octal ? rest_.substr(0, 3) : rest_.substr(1, first == 'x' ? 2 : 4);
    unsigned code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16);
    if (error != std::errc()) fail_expecting("an escape after the backslash");
    advance(end - rest_.data());
    first == 'u' ? append_utf8(value, code) : value.push_back(static_cast<char>(code));
  }

  std::string source_;
  std::string_view rest_;
  int line_ = 1;
  int column_ = 1;
};

}  // namespace

TextField parse_text_message(std::string_view bytes) { return TextParser(bytes).parse(); }

bool starts_with_text_field(std::string_view bytes, std::initializer_list<std::string_view> names) {
  constexpr size_t kLongestPreamble = 1U << 20U;
  TextParser parser(bytes.substr(0, kLongestPreamble));
  return std::find(names.begin(), names.end(), parser.first_name()) != names.end();
}

}  // namespace temper
