#include "serve/routes.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "serve/documents.h"
#include "serve/infer_response.h"
#include "support/cores.h"
#include "support/fail.h"
#include "support/log.h"

namespace temper::serve {
namespace {

// An event loop itself reads and writes messages that take it no more than about 0.2 ms.
constexpr size_t kQuickJsonBytes = 16 << 10;
constexpr std::int64_t kQuickJsonElements = 2 << 10;
constexpr size_t kQuickBinaryBytes = 256 << 10;
constexpr int kMostMessageThreads = 8;
// Only an inference request may have a larger body.
constexpr size_t kMaxOtherBodyBytes = 64 << 10;

/// Turns what `make` throws into a response.
HttpResponse answer(const std::function<HttpResponse()>& make) {
  try {
    return make();
  } catch (const Refusal& refusal) {
    return error_response(refusal.status, refusal.what());
  } catch (const Error& error) {
    if (error.code() == Code::kInvalidArgument) return error_response(Status::kBadRequest, error.what());
    log(LogLevel::kError, "{}", error.what());
    return error_response(error.code() == Code::kOutOfMemory ? Status::kUnavailable : Status::kInternal, error.what());
  } catch (const std::bad_alloc&) {
    return error_response(Status::kUnavailable, "memory ran out");
  } catch (const std::exception& error) {
    return error_response(Status::kInternal, error.what());
  }
}

void respond_with(const Respond& respond, HttpResponse response) {
  respond([response = std::move(response)]() mutable { return std::move(response); }, Sender::kEventLoop);
}

std::string_view header_of(const HttpRequest& request, std::string_view name) {
  const auto found = request.headers.find(name);
  return found == request.headers.end() ? std::string_view() : found->second;
}

/// Compares in constant time, wherever the first difference is.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

bool is_authorised(const HttpRequest& request, std::string_view token) {
  if (token.empty() || request.path == "/v2/health/live" || request.path == "/v2/health/ready") return true;
  const std::string_view header = header_of(request, "authorization");
  constexpr std::string_view kScheme = "bearer ";
  const auto is_same_letter = [](char lower, unsigned char given) { return lower == std::tolower(given); };
  return header.size() >= kScheme.size() &&
         std::equal(kScheme.begin(), kScheme.end(), header.begin(), is_same_letter) &&
         is_same_secret(header.substr(kScheme.size()), token);
}

/// All of `digits` as a number.
template <class T>
std::optional<T> whole_number(std::string_view digits, int base) {
  T value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

std::optional<size_t> json_length(const HttpRequest& request) {
  const auto found = request.headers.find("inference-header-content-length");
  if (found == request.headers.end()) return std::nullopt;
  const std::optional<size_t> length = whole_number<size_t>(found->second, 10);
  if (!length)
    fail(Code::kInvalidArgument, "Inference-Header-Content-Length is {}, not a number of bytes", quote(found->second));
  return length;
}

/// Decoded, and without a model's version.
std::vector<std::string> path_segments(std::string_view path) {
  std::vector<std::string> segments;
  for (size_t i = 0; path.starts_with('/') && i < path.size(); ++i) {
    const bool is_escape = path[i] == '%' && i + 2 < path.size();
    if (const auto byte = is_escape ? whole_number<unsigned char>(path.substr(i + 1, 2), 16) : std::nullopt) {
      segments.back() += static_cast<char>(*byte);
      i += 2;
    } else if (path[i] == '/') {
      segments.emplace_back();
    } else {
      segments.back() += path[i];
    }
  }
  if (segments.size() < 5 || segments[1] != "models" || segments[3] != "versions") return segments;
  if (segments[4] != "1")
    throw Refusal(Status::kNotFound,
                  text("there is no version {}; every model has only version 1", quote(segments[4])));
  segments.erase(segments.begin() + 3, segments.begin() + 5);
  return segments;
}

/// A `*` in the pattern stands for any segment.
bool matches(const std::vector<std::string>& path, std::initializer_list<std::string_view> pattern) {
  return std::ranges::equal(
      path, pattern, [](std::string_view given, std::string_view wanted) { return wanted == "*" || given == wanted; });
}

bool is_quick_to_write(const InferRequest& request, const TensorMap& outputs) {
  std::int64_t elements = 0;
  size_t size_bytes = 0;
  for (const RequestedOutput& output : request.outputs) {
    const Tensor& tensor = outputs.at(output.port->name);
    size_bytes += tensor.size_bytes();
    if (!output.is_binary || output.class_count > 0 || output.port->has_strings) elements += tensor.element_count();
  }
  return elements <= kQuickJsonElements && size_bytes <= kQuickBinaryBytes;
}

/// Only strings can fail, where they must be UTF-8.
void check_sendable(const InferRequest& request, const TensorMap& outputs) {
  const auto is_text = [](const RequestedOutput& output) { return output.port->has_strings && !output.is_binary; };
  if (std::ranges::any_of(request.outputs, is_text)) infer_response("", request, outputs);
}

}  // namespace

/// An inference request on its way.
struct Routes::Inference {
  std::string model;
  Metrics& metrics;
  Respond respond;
  Clock::time_point arrival = Clock::now();
  HttpRequest message;
  std::shared_ptr<const Signature> signature;  // `request` points into it.
  InferRequest request;
  Clock::duration reading_time{};
};

Routes::Routes(const ServerOptions& options, ModelSet& models)
    : options_(options), models_(models), large_messages_(std::clamp(available_cores(), 1, kMostMessageThreads)) {}

std::optional<HttpResponse> Routes::refuse_unread(const HttpRequest& request) const {
  if (!is_authorised(request, options_.token)) {
    HttpResponse response =
        error_response(Status::kUnauthorised, "this server needs the header \"Authorization: Bearer TOKEN\"");
    response.headers["WWW-Authenticate"] = "Bearer";
    return response;
  }
  if (const std::string_view encoding = header_of(request, "content-encoding");
      !encoding.empty() && encoding != "identity")
    return error_response(Status::kBadRequest, "the body is compressed, which this server does not read");
  if (header_of(request, "content-type").starts_with("multipart/"))
    return error_response(Status::kBadRequest, "the body must be JSON, not a form");
  return std::nullopt;
}

void Routes::handle(HttpRequest request, const Respond& respond) {
  bool is_under_way = false;
  HttpResponse response = answer([&] {
    const Segments path = path_segments(request.path);
    if (request.method == "GET" || request.method == "HEAD")
      if (std::optional<HttpResponse> found = get(path)) return std::move(*found);
    is_under_way = request.method == "POST" && post(path, request, respond);
    if (is_under_way) return HttpResponse();
    throw Refusal(Status::kNotFound, text("there is no route {} {}", request.method, request.path));
  });
  if (!is_under_way) respond_with(respond, std::move(response));
}

std::optional<HttpResponse> Routes::get(const Segments& path) {
  if (matches(path, {"v2"})) return HttpResponse{server_metadata()};
  if (matches(path, {"v2", "health", "live"})) return HttpResponse{R"({"live":true})"};
  if (matches(path, {"v2", "health", "ready"})) {
    for (const auto& entry : models_.states())
      if (entry.second == ModelState::kLoading) throw Refusal(Status::kUnavailable, "the models are still loading");
    return HttpResponse{R"({"ready":true})"};
  }
  if (matches(path, {"metrics"}))
    return HttpResponse{metrics_page(models_.counters()), Status::kOk, "text/plain; version=0.0.4"};
  if (matches(path, {"v2", "models", "stats"}) && !options_.engines.contains("stats"))
    return HttpResponse{model_statistics(models_.counters())};
  if (matches(path, {"v2", "models", "*"}))
    return HttpResponse{model_metadata(*models_.instance(path[2])->signature())};
  if (matches(path, {"v2", "models", "*", "config"}))
    return HttpResponse{model_config(*models_.instance(path[2]), options_.model)};
  if (matches(path, {"v2", "models", "*", "stats"}))
    return HttpResponse{model_statistics({{path[2], models_.metrics(path[2]).counters()}})};
  if (!matches(path, {"v2", "models", "*", "ready"})) return std::nullopt;
  models_.instance(path[2]);
  return HttpResponse{R"({"ready":true})"};
}

bool Routes::post(const Segments& path, HttpRequest& request, const Respond& respond) {
  if (matches(path, {"v2", "models", "*", "infer"})) {
    infer(path[2], request, respond);
    return true;
  }
  const bool is_load = matches(path, {"v2", "repository", "models", "*", "load"});
  const bool is_index = matches(path, {"v2", "repository", "index"});
  if (!is_load && !is_index && !matches(path, {"v2", "repository", "models", "*", "unload"})) return false;
  if (request.body.size() > kMaxOtherBodyBytes)
    throw Refusal(Status::kTooLarge, text("this route takes at most {} bytes, and no files", kMaxOtherBodyBytes));
  if (is_index) {
    std::map<std::string, ModelState> states = models_.states();
    if (parse_index_request(request.body))
      std::erase_if(states, [](const auto& entry) { return entry.second != ModelState::kReady; });
    respond_with(respond, {repository_index(states)});
    return true;
  }
  is_load ? check_load_request(request.body) : check_unload_request(request.body);
  repository_.add([this, is_load, name = path[3], respond] {
    respond_with(respond, answer([&] {
                   is_load ? void(models_.load(name)) : models_.unload(name);
                   return HttpResponse();
                 }));
  });
  return true;
}

void Routes::infer(const std::string& model, HttpRequest& request, const Respond& respond) {
  const size_t json_bytes = json_length(request).value_or(request.body.size());
  const bool is_quick = json_bytes <= kQuickJsonBytes && request.body.size() <= kQuickBinaryBytes;
  const auto inference = std::make_shared<Inference>(
      Inference{.model = model, .metrics = models_.metrics(model), .respond = respond, .message = std::move(request)});
  if ((is_quick && messages_in_order_ == 0) || !models_.has_states(model))
    return is_quick ? submit(inference) : large_messages_.add([this, inference] { submit(inference); });
  ++messages_in_order_;
  ordered_messages_.add([this, inference] {
    submit(inference);
    --messages_in_order_;
  });
}

void Routes::submit(const std::shared_ptr<Inference>& inference) {
  try {
    const Clock::time_point start = Clock::now();
    const HttpRequest message = std::move(inference->message);
    std::shared_ptr<Instance> instance = models_.instance(inference->model);
    const auto choose = [&](const std::optional<SequenceStep>& sequence) -> const Signature& {
      if (sequence) instance = models_.instance_for(inference->model, sequence);
      return *(inference->signature = instance->signature());
    };
    InferRequest& request = inference->request =
        parse_infer_request(message.body, json_length(message), choose, options_.max_request_bytes);
    inference->reading_time = Clock::now() - start;
    const double longest_seconds = options_.model.timeout_seconds;
    const auto done = [this, inference, taker = instance.get()](Outcome outcome) {
      const std::optional<SequenceStep>& sequence = inference->request.sequence;
      if (sequence && sequence->is_start && !outcome.error) models_.note_start(inference->model, *taker, sequence->id);
      finish(inference, std::move(outcome));
    };
    const auto check = [inference](const TensorMap& outputs) { check_sendable(inference->request, outputs); };
    instance->submit({std::move(request.inputs), request.sequence, inference->arrival,
                      std::min(request.timeout_seconds.value_or(longest_seconds), longest_seconds), check, done});
  } catch (const std::exception&) {
    finish(inference, {.error = std::current_exception()});
  }
}

void Routes::finish(const std::shared_ptr<Inference>& inference, Outcome outcome) {
  const bool is_quick = outcome.error || is_quick_to_write(inference->request, outcome.outputs);
  const Sender sender = outcome.is_worker_idle ? Sender::kCaller : Sender::kEventLoop;
  auto make = [inference, outcome = std::move(outcome)] {
    const Clock::time_point start = Clock::now();
    HttpResponse response = answer([&] {
      if (outcome.error) std::rethrow_exception(outcome.error);
      return infer_response(inference->model, inference->request, outcome.outputs);
    });
    const Clock::time_point end = Clock::now();
    Times times = outcome.times;
    times += {.input = inference->reading_time, .output = end - start};
    inference->metrics.count_request(response.status, end - inference->arrival, outcome.items, times);
    return response;
  };
  if (is_quick) return inference->respond(std::move(make), sender);
  large_messages_.add([inference, make = std::move(make)] { respond_with(inference->respond, make()); });
}

HttpResponse error_response(Status status, std::string_view message) {
  return {text(R"({{"error":{}}})", json_string(message)), status};
}

}  // namespace temper::serve
