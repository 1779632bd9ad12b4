// The command lines of TensorRT's `trtexec` and of `onnx2trt`. Each gets its arguments without the program's name,
// and returns the exit status.
#pragma once

#include <string>
#include <vector>

namespace temper::cli {

int trtexec_main(const std::vector<std::string>& arguments);
int onnx2trt_main(const std::vector<std::string>& arguments);

}  // namespace temper::cli
