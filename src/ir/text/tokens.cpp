#include "ir/text/tokens.h"

#include <algorithm>
#include <charconv>

namespace temper::graph_text {
namespace {

constexpr int kDeepestNesting = 256;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_part(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '@';
}

size_t end_of(std::string_view rest, size_t from, bool (*belongs)(char)) {
  return std::find_if_not(rest.begin() + from, rest.end(), belongs) - rest.begin();
}

size_t number_length(std::string_view rest) {
  const size_t length = end_of(rest, 0, [](char c) { return is_word_part(c) || c == '.'; });
  const bool has_signed_exponent = !rest.starts_with("0x") && length < rest.size() &&
                                   (rest[length - 1] == 'e' || rest[length - 1] == 'E') &&
                                   (rest[length] == '-' || rest[length] == '+');
  return has_signed_exponent ? end_of(rest, length + 1, is_digit) : length;
}

/// Zero if the string does not end.
size_t string_length(std::string_view rest) {
  for (size_t i = 1; i < rest.size(); i += rest[i] == '\\' ? 2 : 1) {
    if (rest[i] == '"') return i + 1;
  }
  return 0;
}

std::string unescape(std::string_view body) {
  std::string result;
  for (size_t i = 0; i < body.size(); ++i) {
    if (body[i] != '\\' || body[++i] == '"' || body[i] == '\\') {
      result += body[i];
      continue;
    }
    unsigned char byte = 0;
    const char* digits = body.data() + i + 1;
    if (body[i] != 'x' || i + 2 >= body.size() || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
      fail(Code::kInvalidModel, R"(a string has an escape other than \", \\ and \xNN)");
    }
    result += static_cast<char>(byte);
    i += 2;
  }
  return result;
}

}  // namespace

bool is_word(std::string_view name) {
  return !name.empty() && !is_digit(name[0]) && end_of(name, 0, is_word_part) == name.size();
}

Tokens::Tokens(std::string_view source) : source_(source), rest_(source), next_(scan()), second_(scan()) {
  last_ = next_;
}

Token Tokens::scan() {
  using enum Token::Kind;
  while (true) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with("//")) break;
    rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  }
  const auto cut = [&](Token::Kind kind, size_t length) {
    const Token token{kind, rest_.substr(0, length)};
    rest_.remove_prefix(length);
    return token;
  };
  if (rest_.empty()) return cut(kEnd, 0);
  const char first = rest_[0];
  if (is_digit(first)) return cut(kNumber, number_length(rest_));
  if (is_word_part(first)) return cut(kWord, end_of(rest_, 0, is_word_part));
  if (const size_t length = first == '"' ? string_length(rest_) : 0; length > 0) return cut(kString, length);
  if (first == '%' && rest_.size() > 1 && is_digit(rest_[1])) return cut(kNumbered, end_of(rest_, 1, is_digit));
  return cut(kMark, 1);
}

Token Tokens::take() {
  last_ = next_;
  next_ = second_;
  second_ = scan();
  return last_;
}

bool Tokens::accept(std::string_view word_or_mark) {
  if (!next_.is(word_or_mark)) return false;
  take();
  return true;
}

void Tokens::expect(std::string_view word_or_mark) {
  if (!accept(word_or_mark)) fail_expecting(quote(word_or_mark));
}

std::string Tokens::take_name() {
  if (next_.kind == Token::Kind::kWord) return std::string(take().spelling);
  if (next_.kind != Token::Kind::kString) fail_expecting("a name");
  const std::string_view quoted = take().spelling;
  return unescape(quoted.substr(1, quoted.size() - 2));
}

void Tokens::fail_expecting(std::string_view wanted) {
  last_ = next_;
  fail(Code::kInvalidModel, "expected {}, but found {}", wanted,
       next_.kind == Token::Kind::kEnd ? "the end" : quote(next_.spelling.substr(0, 40)));
}

std::string Tokens::place() const {
  const std::string_view before = source_.substr(0, last_.spelling.data() - source_.data());
  const size_t line_start = before.rfind('\n') + 1;
  return text("line {}, column {}", std::count(before.begin(), before.end(), '\n') + 1, before.size() - line_start + 1);
}

Tokens::Nesting::Nesting(Tokens& tokens) : tokens_(tokens) {
  if (tokens.depth_ == kDeepestNesting) fail(Code::kInvalidModel, "the text nests deeper than {}", kDeepestNesting);
  ++tokens.depth_;
}

}  // namespace temper::graph_text
