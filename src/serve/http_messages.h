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

/// Answers a request. It is called once, from any thread, and returns at once. Its argument runs on the connection's
/// event loop, so must be quick.
using Respond = std::function<void(std::function<HttpResponse()> make)>;

}  // namespace temper::serve
