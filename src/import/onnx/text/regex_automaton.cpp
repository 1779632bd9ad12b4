// From a pattern's tree to a deterministic automaton: Thompson's construction, and then the subset construction.
#include <algorithm>
#include <map>
#include <set>

#include "import/onnx/text/regex.h"
#include "support/fail.h"

namespace temper::onnx {
namespace {

using Kind = Regex::Kind;
using States = std::set<int>;

// Both constructions can grow exponentially. This limit takes a few seconds to reach.
constexpr int64_t kMostSteps = 20'000'000;
constexpr int kMostStates = 100'000;

/// What an anchor sees on either side of it.
enum class Side : std::uint8_t { kNothing, kNewline, kWord, kOther };

Side side_of(int code) {
  const auto is_within = [&](char first, char last) { return first <= code && code <= last; };
  if (is_within('0', '9') || is_within('A', 'Z') || is_within('a', 'z') || code == '_') return Side::kWord;
  return code == '\n' ? Side::kNewline : Side::kOther;
}

bool is_anchor_that_holds(Kind kind, Side before, Side after) {
  if (kind == Kind::kStart) return before == Side::kNothing;
  if (kind == Kind::kEnd) return after == Side::kNothing;
  if (kind == Kind::kLineStart) return before == Side::kNothing || before == Side::kNewline;
  if (kind == Kind::kLineEnd) return after == Side::kNothing || after == Side::kNewline;
  return kind == ((before == Side::kWord) != (after == Side::kWord) ? Kind::kWordEdge : Kind::kNoWordEdge);
}

class Compiler {
 public:
  explicit Compiler(const Regex& regex) : start_(add(regex, kAccepting)) {
    for (int code = 1; code < 0x80; ++code) {
      if (side_of(code) != side_of(code - 1)) class_starts_.insert(code);
    }
  }

  Automaton run() {
    Automaton result{{class_starts_.begin(), class_starts_.end()}};
    // Each is the states that a character has led to, and that character's side.
    std::vector<std::pair<States, Side>> subsets = {{{start_}, Side::kNothing}};
    std::map<std::pair<States, Side>, int> numbers;
    for (int number = 0; number < count_of(subsets); ++number) {
      const auto [states, before] = subsets[number];
      result.accepts.push_back(closure(states, before, Side::kNothing).contains(kAccepting) ? 1 : 0);
      for (const int code : class_starts_) {
        const States reached = after(closure(states, before, side_of(code)), code);
        const auto [entry, is_new] = numbers.try_emplace({reached, side_of(code)}, count_of(subsets));
        if (is_new) subsets.push_back(entry->first);
        result.transitions.push_back(entry->second);
      }
    }
    return result;
  }

 private:
  static constexpr int kAccepting = 0;

  /// An NFA state, with epsilon transitions, or one transition on a character or an anchor.
  struct State {
    const Regex* condition = nullptr;
    std::vector<int> next;
  };

  void spend(int64_t steps) {
    steps_ += steps;
    if (steps_ > kMostSteps || count_of(states_) > kMostStates) fail(Code::kUnsupported, "the pattern is too complex");
  }

  int add_state(State state) {
    states_.push_back(std::move(state));
    return count_of(states_) - 1;
  }

  /// Returns the state from which matching `regex` leads to `next`.
  int add(const Regex& regex, int next) {
    spend(1 + count_of(regex.characters));
    if (regex.kind == Kind::kRepeat) return add_repeat(regex, next);
    if (regex.kind == Kind::kSequence) {
      for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part) next = add(*part, next);
      return next;
    }
    if (regex.kind == Kind::kChoice) {
      State any;
      for (const Regex& part : regex.parts) any.next.push_back(add(part, next));
      return add_state(any);
    }
    for (const auto& [first, last] : regex.characters) class_starts_.insert({first, last + 1});
    return add_state({&regex, {next}});
  }

  int add_repeat(const Regex& repeat, int end) {
    const Regex& part = repeat.parts.front();
    int first = end;
    if (repeat.most == Regex::kUnlimited) {
      first = add_state({nullptr, {end}});
      const int again = add(part, first);
      states_[first].next.push_back(again);
    }
    for (int count = repeat.least; count < repeat.most; ++count) first = add_state({nullptr, {add(part, first), end}});
    for (int count = 0; count < repeat.least; ++count) first = add(part, first);
    return first;
  }

  /// The epsilon closure of `states`.
  States closure(States states, Side left, Side right) {
    std::vector<int> pending(states.begin(), states.end());
    while (!pending.empty()) {
      const auto& [condition, next] = states_[pending.back()];
      pending.pop_back();
      spend(1 + count_of(next));
      if (condition != nullptr && !is_anchor_that_holds(condition->kind, left, right)) continue;
      std::ranges::copy_if(next, std::back_inserter(pending), [&](int state) { return states.insert(state).second; });
    }
    return states;
  }

  States after(const States& states, int code) {
    const auto has_code = [&](const auto& range) { return range.first <= code && code <= range.second; };
    States reached;
    for (const int state : states) {
      const auto& [condition, next] = states_[state];
      spend(1 + (condition != nullptr ? count_of(condition->characters) : 0));
      if (condition != nullptr && std::ranges::any_of(condition->characters, has_code)) reached.insert(next.front());
    }
    return reached;
  }

  std::vector<State> states_ = {State()};
  std::set<int> class_starts_ = {0};
  int64_t steps_ = 0;
  int start_;
};

}  // namespace

Automaton compile_regex(std::string_view pattern) {
  const Regex regex = parse_regex(pattern);
  return Compiler(regex).run();
}

}  // namespace temper::onnx
