// Splitting the axes of a loop program without free symbols, so that its addresses become simpler.
#pragma once

#include <vector>

#include "loop/program.h"

namespace temper::cpu {

/// Where guards change along one parallel axis alone, as in a concatenation, each stretch of it becomes a program of
/// its own, which is without those guards and the loads that they exclude. Small programs are left whole.
std::vector<loop::Program> cut_at_guards(const loop::Program& program);

/// Where an axis is divided by a factor of its extent, as after a reshape, two axes make the addresses linear.
loop::Program split_divided_axes(loop::Program program);

}  // namespace temper::cpu
