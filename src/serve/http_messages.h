// What passes between the connections and the routes.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "serve/options.h"

namespace temper::serve {

struct HttpRequest {
  std::string method;
  std::string path;                                         ///< Without the query, and still percent-encoded.
  std::map<std::string, std::string, std::less<>> headers;  ///< By their names in lower case.
  std::string body;
};

struct HttpResponse {
  std::string body;
  Status status = Status::kOk;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
};

/// Who makes a response and starts to send it. An idle caller does it itself, which saves waking the event loop.
enum class Sender : bool { kEventLoop, kCaller };

/// Answers a request. It is called once, from any thread, and never waits. `make` must be quick.
using Respond = std::function<void(std::function<HttpResponse()> make, Sender sender)>;

}  // namespace temper::serve
