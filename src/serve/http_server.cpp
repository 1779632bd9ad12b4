#include "serve/http_server.h"

// The library's default of 5 drops connections when many clients start at once.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <charconv>

#include "serve/protocol.h"
#include "support/fail.h"
#include "support/log.h"

namespace temper::serve {
namespace {

using httplib::Request;
using httplib::Response;
using Clock = std::chrono::steady_clock;

constexpr const char* kJsonLength = "Inference-Header-Content-Length";
constexpr const char* kJsonType = "application/json";

// Each open connection has a thread. Beyond this many they wait to be read.
constexpr size_t kMaxConnections = 1024;
constexpr size_t kIdleThreads = 8;
constexpr time_t kIdleConnectionSeconds = 60;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void refuse(Response& response, Status status, std::string_view message) {
  response.status = static_cast<int>(status);
  response.set_content(error_body(message), kJsonType);
}

/// Runs a handler, and turns what it throws into a response.
void answer(Response& response, const std::function<void()>& handle) {
  response.status = static_cast<int>(Status::kOk);
  try {
    handle();
  } catch (const Refusal& refusal) {
    refuse(response, refusal.status, refusal.what());
  } catch (const Error& error) {
    const bool is_callers = error.code() == Code::kInvalidArgument;
    if (!is_callers) log(LogLevel::kError, "{}", error.what());
    refuse(response,
           is_callers                           ? Status::kBadRequest
           : error.code() == Code::kOutOfMemory ? Status::kUnavailable
                                                : Status::kInternal,
           error.what());
  } catch (const std::exception& error) {
    refuse(response, Status::kInternal, error.what());
  }
}

/// Takes as long wherever the first difference is.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

std::optional<size_t> json_length(const Request& request) {
  if (!request.has_header(kJsonLength)) return std::nullopt;
  const std::string value = request.get_header_value(kJsonLength);
  size_t length = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), length);
  if (error != std::errc() || end != value.data() + value.size())
    fail(Code::kInvalidArgument, "{} is {}, not a number of bytes", kJsonLength, quote(value));
  return length;
}

std::string model_name(const Request& request) {
  const auto version = request.path_params.find("version");
  if (version != request.path_params.end() && version->second != "1")
    throw Refusal(Status::kNotFound,
                  text("there is no version {}; every model has only version 1", quote(version->second)));
  return request.path_params.at("name");
}

}  // namespace

class HttpServer::State {
 public:
  State(const ServerOptions& options, ModelSet& models) : options_(options), models_(models) {
    configure();
    add_routes();
    port = options.port == 0                                  ? server_.bind_to_any_port(options.host)
           : server_.bind_to_port(options.host, options.port) ? options.port
                                                              : -1;
    if (port < 0)
      fail(Code::kInvalidArgument,
           "cannot listen on port {} of {}: it is in use or reserved, or that is no address of this machine",
           options.port, quote(options.host));
    listener_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }

  ~State() {
    server_.stop();
    listener_.join();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  int port = 0;

 private:
  void configure() {
    server_.new_task_queue = [] { return new httplib::ThreadPool(kIdleThreads, kMaxConnections); };
    // The library's default also shares the port, so that a second server would quietly take half of the requests.
    server_.set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    server_.set_tcp_nodelay(true);
    server_.set_keep_alive_max_count(std::numeric_limits<size_t>::max());
    server_.set_keep_alive_timeout(kIdleConnectionSeconds);
    server_.set_payload_max_length(options_.max_request_bytes);
    const std::chrono::duration<double> timeout(std::min(options_.model.timeout_seconds, 1e6));
    server_.set_read_timeout(timeout).set_write_timeout(timeout);

    server_.set_pre_routing_handler([this](const Request& request, Response& response) {
      if (is_authorised(request)) return httplib::Server::HandlerResponse::Unhandled;
      response.set_header("WWW-Authenticate", "Bearer");
      response.set_header("Connection", "close");  // Its body is left unread.
      refuse(response, Status::kUnauthorised, "this server needs the header \"Authorization: Bearer TOKEN\"");
      return httplib::Server::HandlerResponse::Handled;
    });
    server_.set_error_handler([](const Request& request, Response& response) {
      if (!response.body.empty()) return;
      const auto status = static_cast<Status>(response.status);
      refuse(response, status,
             status == Status::kNotFound ? text("there is no route {} {}", request.method, request.path)
                                         : httplib::status_message(response.status));
    });
  }

  bool is_authorised(const Request& request) const {
    if (options_.token.empty() || request.path == "/v2/health/live" || request.path == "/v2/health/ready") return true;
    const std::string header = request.get_header_value("Authorization");
    constexpr std::string_view kScheme = "Bearer ";
    return strncasecmp(header.c_str(), kScheme.data(), kScheme.size()) == 0 &&
           is_same_secret(std::string_view(header).substr(kScheme.size()), options_.token);
  }

  void get(const std::string& route, const std::function<std::string(const Request&)>& body,
           const char* type = kJsonType) {
    server_.Get(route, [=](const Request& request, Response& response) {
      answer(response, [&] { response.set_content(body(request), type); });
    });
  }

  void add_routes() {
    get("/v2", [](const Request&) { return server_metadata(); });
    get("/v2/health/live", [](const Request&) { return R"({"live":true})"; });
    get("/v2/health/ready", [this](const Request&) {
      if (!models_.is_ready()) throw Refusal(Status::kUnavailable, "the models are still loading");
      return R"({"ready":true})";
    });
    get("/metrics", [this](const Request&) { return models_.metrics_page(); }, "text/plain; version=0.0.4");
    for (const std::string model : {"/v2/models/:name", "/v2/models/:name/versions/:version"}) {
      get(model, [this](const Request& request) { return models_.instance(model_name(request))->metadata(); });
      get(model + "/ready", [this](const Request& request) {
        models_.instance(model_name(request));
        return R"({"ready":true})";
      });
      server_.Post(model + "/infer",
                   [this](const Request& request, Response& response, const httplib::ContentReader& reader) {
                     infer(request, response, reader);
                   });
    }
    server_.Post("/v2/repository/models/:name/load", [this](const Request& request, Response& response) {
      answer(response, [&] { models_.load(model_name(request)); });
    });
  }

  std::string read_body(Response& response, const httplib::ContentReader& reader, Clock::time_point start) const {
    std::string body;
    bool is_too_large = false;
    const auto is_late = [&] { return seconds_since(start) >= options_.model.timeout_seconds; };
    const bool is_whole = reader([&](const char* data, size_t size) {
      is_too_large = static_cast<std::int64_t>(body.size() + size) > options_.max_request_bytes;
      if (!is_too_large) body.append(data, size);
      return !is_too_large && !is_late();
    });
    if (is_whole) return body;
    response.set_header("Connection", "close");
    if (is_too_large || response.status == static_cast<int>(Status::kTooLarge))
      throw Refusal(Status::kTooLarge,
                    text("the request is larger than the limit of {} bytes", options_.max_request_bytes));
    if (is_late())
      throw Refusal(Status::kRequestTimeout,
                    text("the request did not arrive within {} s", options_.model.timeout_seconds));
    throw Refusal(Status::kBadRequest, "the body could not be read: it is cut short, or compressed");
  }

  void infer(const Request& request, Response& response, const httplib::ContentReader& reader) {
    const Clock::time_point start = Clock::now();
    Metrics* metrics = nullptr;
    answer(response, [&] {
      if (request.is_multipart_form_data()) throw Refusal(Status::kBadRequest, "the body must be JSON, not a form");
      Message message{read_body(response, reader, start), json_length(request)};
      const std::string name = model_name(request);
      metrics = &models_.metrics(name);
      const std::shared_ptr<Instance> instance = models_.instance(name);
      const InferRequest parsed = parse_infer_request(message, instance->engine());
      message = infer_response(name, parsed, instance->infer(parsed.inputs));
      if (message.json_bytes) response.set_header(kJsonLength, std::to_string(*message.json_bytes));
      response.set_content(std::move(message.body), message.json_bytes ? "application/octet-stream" : kJsonType);
    });
    if (metrics != nullptr) metrics->count_request(response.status, seconds_since(start));
  }

  const ServerOptions& options_;
  ModelSet& models_;
  httplib::Server server_;
  std::thread listener_;
};

HttpServer::HttpServer(const ServerOptions& options, ModelSet& models)
    : state_(std::make_unique<State>(options, models)) {}
HttpServer::~HttpServer() = default;
int HttpServer::port() const { return state_->port; }

}  // namespace temper::serve
