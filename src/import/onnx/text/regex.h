// Regular expressions in RE2's syntax, as tables that a graph can walk.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "support/integers.h"

namespace temper::onnx {

/// Ranges of code points, with both ends included.
using Characters = std::vector<std::pair<int, int>>;

struct Regex {
  enum class Kind : std::uint8_t {
    kSequence,
    kChoice,
    kRepeat,
    kCharacter,
    kStart,
    kEnd,
    kLineStart,
    kLineEnd,
    kWordEdge,
    kNoWordEdge
  };
  static constexpr int kUnlimited = -1;

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  Characters characters;
  int least = 0;
  int most = 0;
};

Regex parse_regex(std::string_view pattern);

/// It is deterministic, and starts in state 0. Characters that the pattern does not tell apart are one class.
struct Automaton {
  Ints class_starts;  ///< The first code point of each class, ascending from 0.
  Ints transitions;   ///< [states, classes]
  Ints accepts;       ///< For each state, 1 if a string that ends there matches as a whole.
};

Automaton compile_regex(std::string_view pattern);

}  // namespace temper::onnx
