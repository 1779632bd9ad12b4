// Reading the requests of the KServe v2 (Open Inference) protocol, with Triton's extensions. A fault in one throws
// `kInvalidArgument`, and so does a parameter that the server would not obey.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serve/signature.h"

namespace temper::serve {

struct RequestedOutput {
  const WirePort* port = nullptr;
  bool is_binary = false;
  std::uint64_t class_count = 0;  ///< If it is not 0, that many of the highest elements are wanted, as strings.
};

/// Where a request stands in its sequence.
struct SequenceStep {
  std::string id;  ///< A number, or a string in quotes.
  bool is_start = false;
  bool is_end = false;
};

struct InferRequest {
  std::optional<SequenceStep> sequence;
  std::optional<std::string> id;
  std::optional<double> timeout_seconds;
  TensorMap inputs;
  std::vector<RequestedOutput> outputs;  ///< All of the model's, if the request names none.
};

/// The engine that takes a request depends on its sequence, if a reload came after the start of that.
using ChooseEngine = std::function<const Signature&(const std::optional<SequenceStep>& sequence)>;

/// `body` is JSON, followed after `json_bytes` by the binary tensors. If that is 0, it is the bytes of the only input.
/// Names, types and the amount of data are checked. Strings may take `max_string_bytes` once they are padded.
InferRequest parse_infer_request(std::string_view body, std::optional<size_t> json_bytes, const ChooseEngine& choose,
                                 std::int64_t max_string_bytes);

// The bodies of these may be empty.
void check_load_request(std::string_view body);
void check_unload_request(std::string_view body);
/// Whether only the models that are ready are asked for.
bool parse_index_request(std::string_view body);

}  // namespace temper::serve
