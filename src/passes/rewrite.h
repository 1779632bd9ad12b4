// Rewriting a graph with local rules.
//
// A rule is a function that looks at one node, declines early, and else returns a replacement; the driver does the
// rest. It visits nodes in order, so a rule sees inputs that are already rewritten, and it offers the nodes that a rule
// adds to the rules again. It also merges common subexpressions, frees weights as soon as their last use is gone, and
// hands the source layers of replaced nodes to their replacement. The time taken is linear in the size of the graph.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace temper {

/// A node that is about to be added.
struct Site {
  const Op& op;
  const Values& inputs;
  const Types& results;
  const std::vector<int>& use_counts;

  Value input(int index) const { return inputs.at(index); }
  const TensorType& type() const { return results.front(); }
  /// Whether `value`, which was there before the rule ran, has one use in the whole graph.
  bool is_used_once(Value value) const { return use_counts.at(value.id()) == 1; }
};

/// A site whose operator is a `T`.
template <class T>
struct Match : Site {
  const T& op;
};

struct Rule {
  std::string_view name;
  std::string_view op_name;  ///< Empty if the rule looks at every operator.
  /// A replacement whose types differ from the node's, even only in the form of a size, counts as declining.
  std::function<std::optional<Values>(Builder& b, const Site& site)> apply;
};
using Rules = std::vector<Rule>;

Rules operator+(Rules rules, const Rules& more);

inline std::optional<Values> as_results(std::optional<Values> values) { return values; }
inline std::optional<Values> as_results(std::optional<Value> value) {
  return value ? std::optional(Values{*value}) : std::nullopt;
}

template <class Result, class T>
Rule make_rule(std::string_view name, Result (*function)(Builder&, const Match<T>&)) {
  return {name, T::kName, [function](Builder& b, const Site& site) {
            return as_results(function(b, Match<T>{site, *site.op.as<T>()}));
          }};
}

template <class Result>
Rule make_rule(std::string_view name, Result (*function)(Builder&, const Site&)) {
  return {name, {}, [function](Builder& b, const Site& site) { return as_results(function(b, site)); }};
}

/// A rule has the name of its function.
#define TEMPER_RULE(function) ::temper::make_rule(#function, function)

/// Decides which rewrites may happen, and counts and logs those that do. Rules and whole passes both go through it.
class RewriteGate {
 public:
  RewriteGate() = default;
  RewriteGate(const std::set<std::string>& disabled, std::optional<int64_t> limit)
      : disabled_(disabled.begin(), disabled.end()), unmet_(disabled), limit_(limit) {}

  bool allows(std::string_view name) {
    if (!disabled_.contains(name)) return !(limit_ && count_ >= *limit_);
    unmet_.erase(std::string(name));
    return false;
  }
  /// Of each disabled name that nothing has asked about, since it may be misspelt.
  void warn_of_unmet_names() const;
  void record(std::string_view name, const std::vector<std::string>& layers = {});
  int64_t count() const { return count_; }

 private:
  std::set<std::string, std::less<>> disabled_;
  std::set<std::string> unmet_;
  std::optional<int64_t> limit_;
  int64_t count_ = 0;
};

/// Applies the rules, earlier ones first, until none fits. The result has no dead nodes. Subgraphs are not entered.
Graph rewrite(Graph graph, const Rules& rules, RewriteGate& gate);

}  // namespace temper
