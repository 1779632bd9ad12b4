// Weights usually have the output channel first, so threads that go along the channels read them far apart. A kernel
// can keep a transposed copy instead, in which neighbouring channels are neighbours.
#pragma once

#include <vector>

#include "loop/problem.h"

namespace temper::cuda {

struct TransposedConstants {
  struct Input {
    int input = 0;
    /// The constant as a matrix with a row for each point of the last parallel axis. The program reads its transpose.
    Tensor matrix;

    Tensor transposed() const;
  };
  std::vector<Input> inputs;
  loop::Program program;
};

/// Transposes each constant of the problem's program that gains by it, which may be none.
TransposedConstants transpose_constants(const Problem& problem);

}  // namespace temper::cuda
