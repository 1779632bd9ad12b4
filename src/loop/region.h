// A region is several neighbouring steps that run as one kernel. It is itself a `Step`, whose body holds those steps,
// its parts, with the reshapes between them. Its outputs are the last part's, and then any earlier results that are
// needed outside too.
#pragma once

#include <vector>

#include "loop/problem.h"

namespace temper {

/// The operands of a region's parts are numbered as buffers: the region's inputs, and then each part's outputs in turn.
struct RegionPart {
  /// Its checks report the numbers that `find_check` takes.
  Problem problem;
  std::vector<int> inputs;
  int first_output = 0;
  std::vector<int> region_outputs = {};  ///< The buffers that leave the region, in the order of its outputs.

  /// Whether its first result is among those.
  bool is_needed_outside() const;
};

bool is_region(const Step& step);
bool is_region(const Problem& problem);

std::vector<RegionPart> parts_of(const Problem& region);

bool has_checks(const Step& step);
/// Adds to the number that each of the problem's checks reports.
void shift_checks(Problem& problem, int by);

struct CheckPlace {
  const Node* step = nullptr;  ///< In a region, the part.
  const Node* check = nullptr;
};
/// The check that reports that number. The numbers of a region run through the bodies of its parts.
CheckPlace find_check(const Node& step, int number);

}  // namespace temper
