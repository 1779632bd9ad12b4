// HTTP/1.1 connections, on a few event loops. A connection costs a descriptor and a few kilobytes, and no thread.
#pragma once

#include <memory>

#include "serve/routes.h"

namespace temper::serve {

/// Listens from its construction. Its destruction stops it accepting, and waits for the requests that it has.
class HttpServer {
 public:
  /// Both arguments outlive the server.
  HttpServer(const ServerOptions& options, Routes& routes);
  ~HttpServer();

  int port() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace temper::serve
