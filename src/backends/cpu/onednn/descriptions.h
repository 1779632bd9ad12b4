// A matmul or a convolution of fixed sizes, in oneDNN's terms.
#pragma once

#include <optional>

#include "backends/cpu/onednn/session.h"
#include "loop/problem.h"

namespace temper::cpu::onednn {

std::optional<dnnl::memory::data_type> data_type_of(DType dtype);

struct Description {
  dnnl::primitive_desc primitive;
  dnnl::memory::desc given_weights;  ///< As stored; the primitive reorders constant ones.
};

/// The result is dense and of type `result`, as is the bias.
Description describe(const Problem& problem, DType result, bool has_bias);

}  // namespace temper::cpu::onednn
