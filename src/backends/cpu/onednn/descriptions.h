// A matmul or a convolution in oneDNN's terms.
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

struct Request {
  DType result;  ///< It is dense. A bias has this type too.
  bool has_bias = false;
  int64_t items = 0;                                 ///< The size of the activations' first axis. All others are fixed.
  std::optional<dnnl::memory::desc> packed_weights;  ///< The layout of constant weights, if that is settled.
};

Description describe(const Problem& problem, const Request& request);

}  // namespace temper::cpu::onednn
