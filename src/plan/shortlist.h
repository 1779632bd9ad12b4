// Which of a problem's choices, in order of their estimates, are worth compiling and timing.
#pragma once

#include <vector>

#include "plan/choices.h"

namespace temper {

/// No problem has more candidates than this timed.
inline constexpr int kLongestShortlist = 64;

/// Those not estimated to be far slower than the best. There are at most `most`, of two tactics if there are two.
std::vector<int> shortlist_of(const std::vector<Choice>& choices, int most = kLongestShortlist);

/// The part of the shortlist to try next, where compiling is slow. The first round has all of the likeliest tactic, and
/// the likeliest of each other. The second has the rest of the tactics that came close. `trials` may be empty.
std::vector<int> next_round(const std::vector<Choice>& choices, const std::vector<Trial>& trials,
                            int most = kLongestShortlist);

/// Whether two problems are so alike that the likeliest tactic offers both the same configurations, at similar
/// estimates. Such twins differ in little but their epilogues, and rank those configurations alike.
bool are_twins(const std::vector<Choice>& a, const std::vector<Choice>& b);

/// The choices of the likeliest tactic that clearly lost to another of its own in a twin's trials.
std::vector<int> lost_for_twin(const std::vector<Choice>& choices, const std::vector<Trial>& trials_of_twin);

}  // namespace temper
