// The messages of the KServe v2 (Open Inference) protocol, with Triton's binary-tensor extension.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "temper/engine.h"

namespace temper::serve {

struct RequestedOutput {
  std::string name;
  bool is_binary = false;
};

struct InferRequest {
  std::optional<std::string> id;
  TensorMap inputs;
  std::vector<RequestedOutput> outputs;  ///< All of the engine's, if the request names none.
};

/// JSON, followed by the bytes of the binary tensors.
struct Message {
  std::string body;
  std::optional<size_t> json_bytes;  ///< Nothing if it is all JSON.
};

/// Checks names, types and the amount of data against the engine, and throws `kInvalidArgument`.
InferRequest parse_infer_request(const Message& message, const Engine& engine);
Message infer_response(std::string_view model, const InferRequest& request, const TensorMap& outputs);

/// Throws `kUnsupported` if the protocol has no name for the type of an input or output.
std::string model_metadata(std::string_view model, const Engine& engine);
std::string server_metadata();
std::string error_body(std::string_view message);

}  // namespace temper::serve
