// From a pattern to its tree.
#include <algorithm>
#include <bit>
#include <charconv>
#include <map>
#include <optional>

#include "import/onnx/text/regex.h"
#include "import/onnx/text/unicode.h"
#include "support/fail.h"

namespace temper::onnx {
namespace {

using Kind = Regex::Kind;

constexpr int kMostRepeats = 1000;  // As in RE2.
constexpr int kDeepestGroups = 100;

Characters complement(Characters ranges) {
  std::ranges::sort(ranges);
  Characters others;
  int next = 0;
  for (const auto& [first, last] : ranges) {
    if (next < first) others.emplace_back(next, first - 1);
    next = std::max(next, last + 1);
  }
  if (next <= kLastCharacter) others.emplace_back(next, kLastCharacter);
  return others;
}

Characters in_both_cases(const Characters& ranges) {
  Characters both = ranges;
  for (const Ints* table : {&case_table(Case::kLower), &case_table(Case::kUpper)}) {
    for (const auto& [first, last] : ranges) {
      for (int code = first; code <= std::min(last, count_of(*table) - 1); ++code) {
        const auto other = static_cast<int>((*table)[code]);
        if (other < first || other > last) both.emplace_back(other, other);
      }
    }
  }
  return complement(complement(both));
}

/// A class of Perl or POSIX.
std::optional<Characters> named_class(std::string_view name) {
  // The first and the last character of each range.
  static const std::map<std::string_view, std::string_view> ends = {
      {"d", "09"},           {"s", "\t\n\f\r  "},   {"w", "09AZ__az"},   {"alnum", "09AZaz"},
      {"alpha", "AZaz"},     {"ascii", "\x01\x7f"}, {"blank", "\t\t  "}, {"cntrl", "\x01\x1f\x7f\x7f"},
      {"digit", "09"},       {"graph", "!~"},       {"lower", "az"},     {"print", " ~"},
      {"punct", "!/:@[`{~"}, {"space", "\t\r  "},   {"upper", "AZ"},     {"word", "09AZ__az"},
      {"xdigit", "09AFaf"}};
  const auto found = ends.find(name);
  if (found == ends.end()) return std::nullopt;
  Characters ranges;
  for (std::size_t i = 0; i < found->second.size(); i += 2) ranges.emplace_back(found->second[i], found->second[i + 1]);
  return ranges;
}

class Parser {
 public:
  explicit Parser(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  Regex whole() {
    Regex regex = choice(0);
    require(rest_.empty(), "a \")\" has no \"(\"");
    return regex;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool dot_takes_newline = false;
    bool has_lines = false;
  };

  void require(bool holds, std::string_view fault) const {
    if (!holds) fail(Code::kInvalidModel, "the pattern {} is not valid: {}", quote(pattern_), fault);
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  /// Also takes the end, if there is one.
  std::optional<std::string_view> take_until(std::string_view end) {
    const std::size_t length = rest_.find(end);
    if (length == std::string_view::npos) return std::nullopt;
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length + end.size());
    return taken;
  }

  std::optional<int> take_number(int base, std::size_t most_digits) {
    unsigned number = 0;
    const char* const first = rest_.data();
    const auto [end, fault] = std::from_chars(first, first + std::min(rest_.size(), most_digits), number, base);
    if (fault != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - first);
    return static_cast<int>(std::min<unsigned>(number, INT32_MAX));
  }

  int take_character() {
    require(!rest_.empty(), "it ends too soon");
    const auto first = static_cast<std::uint8_t>(rest_.front());
    const int ones = std::countl_one(first);
    const int length = std::max(ones, 1);
    require(ones != 1 && length <= std::min(4, count_of(rest_)), "it is not UTF-8");
    int code = first & (0x7f >> ones);
    for (int i = 1; i < length; ++i) code = code * 64 + (rest_[i] & 0x3f);
    rest_.remove_prefix(length);
    return code;
  }

  /// A character, which may be escaped.
  int literal() {
    if (!take("\\")) return take_character();
    if (take("x")) {
      const bool has_braces = take("{");
      const std::optional<int> code = take_number(16, has_braces ? 8 : 2);
      require(code && *code <= kLastCharacter && (!has_braces || take("}")), "\\x needs a code point");
      return code.value_or(0);
    }
    if (rest_.size() > 1 ? rest_[0] == '0' || (rest_[1] >= '0' && rest_[1] <= '7') : rest_ == "0") {
      if (const std::optional<int> code = take_number(8, 3)) return *code;
    }
    const int code = take_character();
    if (code >= 0x80 || std::isalnum(code) == 0) return code;
    const auto letter = static_cast<char>(code);
    if (std::string_view("pPC").find(letter) != std::string_view::npos) {
      fail(Code::kUnsupported, "\\{} in the pattern {} is not supported", letter, quote(pattern_));
    }
    const std::size_t control = std::string_view("aftnrv").find(letter);
    require(control != std::string_view::npos, text("\\{} means nothing", letter));
    return std::string_view("\a\f\t\n\r\v")[control];
  }

  Characters cased(const Characters& ranges, bool is_negated = false) const {
    const Characters all = flags_.ignores_case ? in_both_cases(ranges) : ranges;
    return is_negated ? complement(all) : all;
  }

  std::optional<Characters> perl_class() {
    if (rest_.size() < 2 || rest_[0] != '\\') return std::nullopt;
    const char letter = rest_[1];
    const auto lower = static_cast<char>(letter | ('a' - 'A'));
    const std::optional<Characters> ranges = named_class({&lower, 1});
    if (!ranges) return std::nullopt;
    rest_.remove_prefix(2);
    return cased(*ranges, letter != lower);
  }

  Characters class_member() {
    if (std::optional<Characters> ranges = perl_class()) return *ranges;
    if (rest_.find(":]") != std::string_view::npos && take("[:")) {
      const bool is_negated = take("^");
      const std::optional<Characters> ranges = named_class(take_until(":]").value_or(""));
      require(ranges.has_value(), "a class has an unknown name");
      return cased(ranges.value_or(Characters()), is_negated);
    }
    const int first = literal();
    const int last = !rest_.starts_with("-]") && take("-") ? literal() : first;
    require(first <= last, "a range runs backwards");
    return cased({{first, last}});
  }

  Characters bracketed_class() {
    const bool is_negated = take("^");
    Characters ranges = class_member();  // It may be "]".
    while (!take("]")) std::ranges::copy(class_member(), std::back_inserter(ranges));
    return is_negated ? complement(ranges) : ranges;
  }

  /// Takes the letters after "(?". Returns whether a group follows, rather than that they hold from here on.
  bool read_flags() {
    for (bool value = true; !take(")");) {
      if (take(":")) return true;
      const int letter = take_character();
      require(letter == 'i' || letter == 'm' || letter == 's' || letter == 'U' || letter == '-',
              "a group has an unknown flag");
      if (letter == 'i') flags_.ignores_case = value;
      if (letter == 'm') flags_.has_lines = value;
      if (letter == 's') flags_.dot_takes_newline = value;
      value = value && letter != '-';
    }
    return false;
  }

  Regex group(int depth) {
    require(depth < kDeepestGroups, "its groups nest too deep");
    const Flags outer = flags_;
    if (!rest_.starts_with("?<=") && !rest_.starts_with("?<!") && (take("?P<") || take("?<"))) {
      require(take_until(">").has_value(), "a group's name has no end");
    } else if (take("?") && !read_flags()) {
      return {};
    }
    Regex inner = choice(depth + 1);
    require(take(")"), "a \"(\" has no \")\"");
    flags_ = outer;
    return inner;
  }

  static Regex one_of(Characters ranges) { return {.kind = Kind::kCharacter, .characters = std::move(ranges)}; }
  Regex single(int code) const { return one_of(cased({{code, code}})); }

  Regex atom(int depth) {
    if (take("(")) return group(depth);
    if (take("^")) return {flags_.has_lines ? Kind::kLineStart : Kind::kStart};
    if (take("$")) return {flags_.has_lines ? Kind::kLineEnd : Kind::kEnd};
    if (take("\\A")) return {Kind::kStart};
    if (take("\\z")) return {Kind::kEnd};
    if (take("\\b")) return {Kind::kWordEdge};
    if (take("\\B")) return {Kind::kNoWordEdge};
    if (take("[")) return one_of(bracketed_class());
    if (take(".")) return one_of(complement(flags_.dot_takes_newline ? Characters() : Characters{{'\n', '\n'}}));
    if (std::optional<Characters> ranges = perl_class()) return one_of(*ranges);
    require(!repeat_counts(), "there is nothing to repeat");
    return single(literal());
  }

  /// A brace that does not start a count is a plain character.
  std::optional<std::pair<int, int>> repeat_counts() {
    if (take("*")) return std::pair(0, Regex::kUnlimited);
    if (take("+")) return std::pair(1, Regex::kUnlimited);
    if (take("?")) return std::pair(0, 1);
    const std::string_view before = rest_;
    if (const std::optional<int> least = take("{") ? take_number(10, 9) : std::nullopt) {
      const int most = take(",") ? take_number(10, 9).value_or(Regex::kUnlimited) : *least;
      if (take("}")) {
        require(std::max(*least, most) <= kMostRepeats && (most < 0 || *least <= most), "a count is out of range");
        return std::pair(*least, most);
      }
    }
    rest_ = before;
    return std::nullopt;
  }

  Regex sequence(int depth) {
    Regex all;
    while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
      if (take("\\Q")) {
        while (!rest_.empty() && !take("\\E")) all.parts.push_back(single(take_character()));
      } else {
        all.parts.push_back(atom(depth));
      }
      if (const auto counts = all.parts.empty() ? std::nullopt : repeat_counts()) {
        take("?");  // Laziness does not change whether there is a match.
        Regex repeat{.kind = Kind::kRepeat, .least = counts->first, .most = counts->second};
        repeat.parts.push_back(std::move(all.parts.back()));
        all.parts.back() = std::move(repeat);
      }
    }
    return all;
  }

  Regex choice(int depth) {
    Regex any{Kind::kChoice, {sequence(depth)}};
    while (take("|")) any.parts.push_back(sequence(depth));
    return any;
  }

  std::string_view pattern_;
  std::string_view rest_;
  Flags flags_;
};

}  // namespace

Regex parse_regex(std::string_view pattern) { return Parser(pattern).whole(); }

}  // namespace temper::onnx
