// For writing ONNX.
#pragma once

#include "import/onnx/storage.h"
#include "support/dtype.h"

namespace temper::onnx {

/// The inverse of `find_dtype`.
inline int element_code(DType dtype) {
  constexpr int kCodeLimit = 64;
  for (int code = 1; code < kCodeLimit; ++code)
    if (find_dtype(code) == dtype) return code;
  fail(Code::kUnsupported, "ONNX has no type {}", dtype);
}

}  // namespace temper::onnx
