// How a server is set up, and how it refuses a request.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "temper/options.h"

namespace temper::serve {

struct ModelOptions {
  LoadOptions load;
  int contexts = 1;
  int max_batch = 32;  ///< Items along the first axis.
  double max_delay_seconds = 0;
  /// For a named dimension, the ascending sizes that it is padded to with zeros.
  std::map<std::string, std::vector<std::int64_t>> buckets;
  int max_queue = 256;  ///< Requests.
  double timeout_seconds = 30;
  // For an engine with states.
  int max_sequences = 256;
  std::int64_t max_state_bytes = std::int64_t{4} << 30;  ///< Of all its sequences.
  double sequence_timeout_seconds = 60;                  ///< Between two requests.
};

struct ServerOptions {
  std::map<std::string, std::filesystem::path> engines;  ///< By the name they are served under.
  ModelOptions model;
  std::string host = "127.0.0.1";
  int port = 8000;    ///< 0 takes any that is free.
  std::string token;  ///< If there is one, all but the health routes need it.
  std::int64_t max_request_bytes = 64 << 20;
};

enum class Status : std::uint16_t {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorised = 401,
  kNotFound = 404,
  kRequestTimeout = 408,
  kTooLarge = 413,
  kInternal = 500,
  kUnavailable = 503,
  kTimedOut = 504,
};

/// A failure that has a status of its own. A `temper::Error` about an argument gives a 400, and any other is a server
/// error.
struct Refusal : std::runtime_error {
  Refusal(Status why, const std::string& message) : std::runtime_error(message), status(why) {}
  Status status;
};

}  // namespace temper::serve
