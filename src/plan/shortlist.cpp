#include "plan/shortlist.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "plan/timing_cache.h"

namespace temper {
namespace {

// A candidate whose estimate is this many times the best is not timed: the cost models are never that wrong.
constexpr double kHopelessRatio = 10;

// A tactic is out if its likeliest candidate takes this many times as long as the best. Over 274 problems of 15
// networks on an H200, no ratio from 1.2 up lost a winner.
constexpr double kOutclassedRatio = 1.5;

std::set<std::string_view> configs_of_likeliest_tactic(const std::vector<Choice>& choices) {
  std::set<std::string_view> configs;
  for (const int i : shortlist_of(choices))
    if (choices[i].tactic == choices[0].tactic) configs.insert(choices[i].candidate.config);
  return configs;
}

}  // namespace

std::vector<int> shortlist_of(const std::vector<Choice>& choices, int most) {
  std::vector<int> shortlist;
  for (int i = 0; i < count_of(choices); ++i)
    if (choices[i].candidate.estimate_us <= kHopelessRatio * choices[0].candidate.estimate_us) shortlist.push_back(i);
  if (count_of(shortlist) <= most) return shortlist;
  // Without a second tactic to agree with, the first would be checked against a loop, which may be very slow.
  const auto second = std::ranges::find_if(shortlist, [&](int i) { return choices[i].tactic != choices[0].tactic; });
  if (second != shortlist.end() && second - shortlist.begin() >= most) shortlist[most - 1] = *second;
  shortlist.resize(most);
  return shortlist;
}

std::vector<int> next_round(const std::vector<Choice>& choices, const std::vector<Trial>& trials, int most) {
  std::map<const Tactic*, double> best_us;
  double best_of_all_us = std::numeric_limits<double>::infinity();
  for (int i = 0; i < count_of(trials); ++i) {
    if (trials[i].time_us == 0) continue;
    const double time_us = trials[i].time_us * choices[i].candidate.handicap;
    double& best = best_us.try_emplace(choices[i].tactic, time_us).first->second;
    best = std::min(best, time_us);
    best_of_all_us = std::min(best_of_all_us, time_us);
  }
  std::set<const Tactic*> seen;
  std::vector<int> first;
  std::vector<int> second;
  for (const int i : shortlist_of(choices, most)) {
    const Tactic* tactic = choices[i].tactic;
    const bool is_first = seen.insert(tactic).second || tactic == choices[0].tactic;
    if (!trials.empty() && was_tried(trials[i])) continue;
    if (is_first) {
      first.push_back(i);
    } else if (!best_us.contains(tactic) || best_us[tactic] <= kOutclassedRatio * best_of_all_us) {
      second.push_back(i);
    }
  }
  return first.empty() ? second : first;
}

bool are_twins(const std::vector<Choice>& a, const std::vector<Choice>& b) {
  constexpr double kWidestRatio = 1.5;
  constexpr size_t kFewestConfigs = 4;  // Fewer may be the same for any problem.
  const auto [least_us, most_us] = std::minmax(a[0].candidate.estimate_us, b[0].candidate.estimate_us);
  // The loop tactic's configurations say nothing about what the loop computes.
  if (a[0].tactic != b[0].tactic || a[0].tactic->name() == kLoopTactic || most_us > kWidestRatio * least_us)
    return false;
  const std::set<std::string_view> configs = configs_of_likeliest_tactic(a);
  return configs.size() >= kFewestConfigs && configs == configs_of_likeliest_tactic(b);
}

std::vector<int> lost_for_twin(const std::vector<Choice>& choices, const std::vector<Trial>& trials_of_twin) {
  constexpr double kClearLoss = 1.08;
  std::map<std::string_view, double> twins_us;
  for (const Trial& trial : trials_of_twin)
    if (trial.tactic == choices[0].tactic->name()) twins_us[trial.config] = trial.time_us;
  std::map<int, double> timed_us;
  for (const int i : shortlist_of(choices)) {
    const Candidate& candidate = choices[i].candidate;
    if (choices[i].tactic == choices[0].tactic && twins_us[candidate.config] > 0)
      timed_us[i] = twins_us[candidate.config] * candidate.handicap;
  }
  double best_us = std::numeric_limits<double>::infinity();
  for (const auto& [choice, time_us] : timed_us) best_us = std::min(best_us, time_us);
  std::vector<int> losers;
  for (const auto& [choice, time_us] : timed_us)
    if (time_us > kClearLoss * best_us) losers.push_back(choice);
  return losers;
}

}  // namespace temper
