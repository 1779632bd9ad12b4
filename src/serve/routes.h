// The HTTP routes of the inference protocol. They are called on event loops, and never make one wait. Thread-safe.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>

#include "serve/http_messages.h"
#include "serve/model_set.h"
#include "serve/task_queue.h"

namespace temper::serve {

class Routes {
 public:
  /// Both arguments outlive the routes.
  Routes(const ServerOptions& options, ModelSet& models);

  /// The answer to a request whose body is not worth reading, if it is one.
  std::optional<HttpResponse> refuse_unread(const HttpRequest& request) const;
  void handle(HttpRequest request, const Respond& respond);

 private:
  using Segments = std::vector<std::string>;
  struct Inference;

  std::optional<HttpResponse> get(const Segments& path);
  /// Whether there is such a route.
  bool post(const Segments& path, HttpRequest& request, const Respond& respond);
  void infer(const std::string& model, HttpRequest& request, const Respond& respond);
  void submit(const std::shared_ptr<Inference>& inference);
  void finish(const std::shared_ptr<Inference>& inference, Outcome outcome);

  const ServerOptions& options_;
  ModelSet& models_;
  TaskQueue large_messages_;
  // The requests of a sequence must not overtake each other while they are read.
  std::atomic<int> messages_in_order_ = 0;
  TaskQueue ordered_messages_{1};
  TaskQueue repository_{1};
};

HttpResponse error_response(Status status, std::string_view message);

}  // namespace temper::serve
