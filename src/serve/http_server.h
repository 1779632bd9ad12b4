// The HTTP routes of the inference protocol.
#pragma once

#include <memory>

#include "serve/model_set.h"

namespace temper::serve {

/// Listens from its construction. Its destruction stops it accepting, and waits for the requests that it has.
class HttpServer {
 public:
  /// Both arguments outlive the server.
  HttpServer(const ServerOptions& options, ModelSet& models);
  ~HttpServer();

  int port() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace temper::serve
