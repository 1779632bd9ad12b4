// Recognising the epilogues that libraries can do.
#pragma once

#include <optional>

#include "loop/problem.h"

namespace temper::loop {

/// `epilogue` follows a GEMM of type `gemm`.
std::optional<SimpleEpilogue> recognise_simple_epilogue(const Program& epilogue, DType gemm);

}  // namespace temper::loop
