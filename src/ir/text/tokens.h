// The tokens of the text form, read one at a time with one more in view.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/fail.h"

namespace temper::graph_text {

struct Token {
  enum class Kind : std::uint8_t {
    kEnd,
    kWord,      ///< `conv`, `$0` or `@1`
    kString,    ///< `"conv/1"`
    kNumber,    ///< `12`, `1e-5` or `0x7fc1`, never with a sign
    kNumbered,  ///< `%12`
    kMark,      ///< Any other single character.
  };
  Kind kind = Kind::kEnd;
  std::string_view spelling;

  bool is(std::string_view word_or_mark) const { return spelling == word_or_mark; }
};

bool is_word(std::string_view name);

/// Refers to the source, which must outlive it.
class Tokens {
 public:
  explicit Tokens(std::string_view source);

  const Token& peek() const { return next_; }
  const Token& peek_second() const { return second_; }
  Token take();
  bool accept(std::string_view word_or_mark);
  void expect(std::string_view word_or_mark);
  /// A word, or a string without its quotes and escapes.
  std::string take_name();

  /// Reads items, separated by commas, up to and including `close`.
  template <class ReadItem>
  void list_until(std::string_view close, ReadItem read_item) {
    if (accept(close)) return;
    do {
      read_item();
    } while (accept(","));
    expect(close);
  }

  [[noreturn]] void fail_expecting(std::string_view wanted);
  /// The line and column of the token that was last taken or refused.
  std::string place() const;

  /// Bounds the parser's recursion: one lives for each open call, subgraph or bracketed expression.
  class Nesting {
   public:
    explicit Nesting(Tokens& tokens);
    ~Nesting() { --tokens_.depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    Tokens& tokens_;
  };

 private:
  Token scan();

  std::string_view source_;
  std::string_view rest_;
  Token last_;
  Token next_;
  Token second_;
  int depth_ = 0;
};

}  // namespace temper::graph_text
