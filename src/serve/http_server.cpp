#include "serve/http_server.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <set>
#include <thread>
#include <utility>

#include "serve/clock.h"
#include "support/cores.h"
#include "support/fail.h"
#include "support/log.h"
#include "support/os/system.h"

namespace temper::serve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = tcp::socket::rebind_executor<Executor>::other;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;

constexpr double kIdleSeconds = 300;
constexpr size_t kMaxHeaderBytes = 32 << 10;
// A read takes what the buffer has room for: a small request whole, and a large body in few pieces.
constexpr size_t kFirstReadBytes = 4 << 10;
constexpr size_t kBodyReadBytes = 64 << 10;
constexpr int kCoresForEachLoop = 4;
constexpr int kMostLoops = 8;

class Connection;

/// One thread, and its connections.
struct EventLoop : std::enable_shared_from_this<EventLoop> {
  EventLoop(const ServerOptions& server_options, Routes& server_routes)
      : options(server_options), routes(server_routes) {}

  void run();
  void stop();
  void close_longest_idle();

  const ServerOptions& options;
  Routes& routes;
  asio::io_context io{1};
  asio::executor_work_guard<Executor> work{io.get_executor()};
  std::set<std::shared_ptr<Connection>> connections;
  std::atomic<bool> is_stopping = false;
};

/// Reads a request, has it answered, writes the response, and starts again.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(EventLoop& loop, Socket socket) : loop_(loop), socket_(std::move(socket)), timer_(loop.io) {}

  void start() {
    loop_.connections.insert(shared_from_this());
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
    await_request();
  }

  void close() {
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    loop_.connections.erase(shared_from_this());
    if (loop_.is_stopping && loop_.connections.empty()) loop_.work.reset();
  }

  /// Whether closing it loses no request.
  bool is_idle() const { return phase_ == Phase::kIdle || phase_ == Phase::kDraining; }
  Clock::time_point deadline() const { return deadline_; }

 private:
  enum class Phase : std::uint8_t { kIdle, kReading, kLate, kWorking, kWriting, kDraining };

  /// The handler of an operation. All have one type, so that each of the library's operations is compiled once.
  struct Then {
    void operator()(error_code error, size_t size_bytes) const { ((*self).*next)(error, size_bytes); }
    std::shared_ptr<Connection> self;
    void (Connection::*next)(error_code, size_t);
  };
  Then then(void (Connection::*next)(error_code, size_t)) { return {shared_from_this(), next}; }

  /// Setting a timer is a system call, so one that would fire early is left to do so, and then set again.
  void enter(Phase phase) {
    phase_ = phase;
    if (phase == Phase::kWorking) return;  // The routes have their own deadlines.
    deadline_ = Clock::now() + duration_of(phase == Phase::kIdle ? kIdleSeconds : loop_.options.model.timeout_seconds);
    if (!is_timer_set_ || deadline_ < timer_.expiry()) set_timer();
  }

  void set_timer() {
    is_timer_set_ = true;
    timer_.expires_at(deadline_);
    timer_.async_wait([self = shared_from_this()](error_code error) {
      if (!error) self->on_timer();
    });
  }

  void on_timer() {
    is_timer_set_ = false;
    if (phase_ == Phase::kWorking || !socket_.is_open()) return;
    if (Clock::now() < deadline_) return set_timer();
    if (phase_ != Phase::kReading) return close();
    enter(Phase::kLate);
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_receive, ignored);  // That ends the read.
  }

  void await_request() {
    if (loop_.is_stopping) return close();
    if (buffer_.size() > 0) return on_first_bytes({}, 0);
    enter(Phase::kIdle);
    if (buffer_.capacity() > kFirstReadBytes) buffer_.shrink_to_fit();
    socket_.async_read_some(buffer_.prepare(kFirstReadBytes), then(&Connection::on_first_bytes));
  }

  /// A small request has come whole, and each asynchronous read of it would cost a turn of the loop.
  error_code parse_buffered() {
    error_code error;
    if (buffer_.size() > 0) buffer_.consume(parser_->put(buffer_.data(), error));
    return error == http::error::need_more ? error_code() : error;
  }

  void on_first_bytes(error_code error, size_t size_bytes) {
    if (error || !socket_.is_open()) return close();
    buffer_.commit(size_bytes);
    enter(Phase::kReading);
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(static_cast<std::uint64_t>(loop_.options.max_request_bytes));
    error = parse_buffered();
    if (error || parser_->is_header_done()) return on_header(error, 0);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::on_header));
  }

  void on_header(error_code error, size_t /*size_bytes*/) {
    if (error) return refuse_unreadable(error);
    const auto& header = parser_->get();
    request_ = {header.method_string(), header.target().substr(0, header.target().find('?'))};
    for (const auto& field : header) {
      std::string name = field.name_string();
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      request_.headers.emplace(std::move(name), field.value());
    }
    if (std::optional<HttpResponse> refusal = loop_.routes.refuse_unread(request_)) return write(std::move(*refusal));
    if (parser_->is_done()) return on_body({}, 0);
    if (!boost::beast::iequals(header[http::field::expect], "100-continue")) return read_body({}, 0);
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kContinue), then(&Connection::read_body));
  }

  void read_body(error_code error, size_t /*size_bytes*/) {
    if (error) return close();
    error = parse_buffered();
    if (error || parser_->is_done()) return on_body(error, 0);
    buffer_.reserve(kBodyReadBytes);
    http::async_read(socket_, buffer_, *parser_, then(&Connection::on_body));
  }

  void on_body(error_code error, size_t /*size_bytes*/) {
    if (error) return refuse_unreadable(error);
    request_.body = std::move(parser_->get().body());
    const auto respond = [loop = loop_.shared_from_this(), weak = weak_from_this()](auto make, Sender sender) {
      std::shared_ptr<Connection> self = weak.lock();
      if (!self) return;
      if (sender == Sender::kCaller) self->send_what_fits(std::exchange(make, nullptr)());
      asio::post(loop->io, [self = std::move(self), make = std::move(make)] {
        self->enter(Phase::kWriting);
        if (make) self->set_response(make());
        self->send_the_rest();
      });
    };
    loop_.routes.handle(std::move(request_), respond);
    enter(Phase::kWorking);
  }

  void refuse_unreadable(error_code error) {
    const ServerOptions& options = loop_.options;
    if (phase_ == Phase::kLate)
      return write(error_response(Status::kRequestTimeout,
                                  text("the request did not arrive within {} s", options.model.timeout_seconds)));
    if (error == http::error::body_limit)
      return write(error_response(Status::kTooLarge,
                                  text("the request is larger than the limit of {} bytes", options.max_request_bytes)));
    write(error_response(Status::kBadRequest, "the request is cut short, or is not HTTP: " + error.message()));
  }

  void write(HttpResponse answer) {
    enter(Phase::kWriting);
    set_response(std::move(answer));
    send_the_rest();
  }

  /// On any thread: while a request is being worked on, the loop leaves its socket and its messages alone.
  void send_what_fits(HttpResponse answer) {
    set_response(std::move(answer));
    error_code ignored;  // Any error but a full buffer recurs on the event loop.
    http::write(socket_, *serializer_, ignored);
  }

  void send_the_rest() {
    if (serializer_->is_done()) return on_written({}, 0);
    http::async_write(socket_, *serializer_, then(&Connection::on_written));
  }

  void set_response(HttpResponse answer) {
    const bool has_header = parser_->is_header_done();
    response_.emplace(static_cast<http::status>(answer.status), has_header ? parser_->get().version() : 11,
                      std::move(answer.body));
    response_->set(http::field::content_type, answer.content_type);
    for (const auto& [name, value] : answer.headers) response_->set(name, value);
    response_->keep_alive(parser_->is_done() && parser_->keep_alive() && !loop_.is_stopping);
    response_->prepare_payload();
    if (has_header && parser_->get().method() == http::verb::head) response_->body().clear();
    serializer_.emplace(*response_);
  }

  void on_written(error_code error, size_t /*size_bytes*/) {
    const bool is_kept = response_->keep_alive();
    const bool has_unread_bytes = !parser_->is_done() || buffer_.size() > 0;
    serializer_.reset();
    response_.reset();
    parser_.reset();
    if (!error && is_kept) return await_request();
    if (error || !has_unread_bytes || loop_.is_stopping) return close();
    // Closing over unread bytes resets the connection, and a client that is still sending would lose the response.
    enter(Phase::kDraining);
    socket_.shutdown(tcp::socket::shutdown_send, error);
    drain(error, 0);
  }

  void drain(error_code error, size_t /*size_bytes*/) {
    if (error) return close();
    socket_.async_read_some(buffer_.prepare(kBodyReadBytes), then(&Connection::drain));
  }

  EventLoop& loop_;
  Socket socket_;
  Timer timer_;
  bool is_timer_set_ = false;
  Phase phase_ = Phase::kIdle;
  Clock::time_point deadline_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  std::optional<http::response<http::string_body>> response_;
  std::optional<http::response_serializer<http::string_body>> serializer_;
};

void EventLoop::run() {
  while (!io.stopped()) {
    try {
      io.run();
    } catch (const std::exception& error) {  // Memory ran out. The connection ends at its deadline.
      log(LogLevel::kError, "a connection failed: {}", error.what());
    }
  }
}

void EventLoop::stop() {
  is_stopping = true;
  for (const std::shared_ptr<Connection>& connection : std::vector(connections.begin(), connections.end()))
    if (connection->is_idle()) connection->close();
  if (connections.empty()) work.reset();
}

void EventLoop::close_longest_idle() {
  std::vector idle(connections.begin(), connections.end());
  std::erase_if(idle, [](const auto& connection) { return !connection->is_idle(); });
  std::ranges::sort(idle, {}, &Connection::deadline);
  idle.resize((idle.size() + 7) / 8);
  for (const std::shared_ptr<Connection>& connection : idle) connection->close();
}

std::vector<std::shared_ptr<EventLoop>> make_loops(const ServerOptions& options, Routes& routes) {
  std::vector<std::shared_ptr<EventLoop>> loops(std::clamp(available_cores() / kCoresForEachLoop, 1, kMostLoops));
  for (std::shared_ptr<EventLoop>& loop : loops) loop = std::make_shared<EventLoop>(options, routes);
  return loops;
}

}  // namespace

class HttpServer::State {
 public:
  State(const ServerOptions& options, Routes& routes)
      : loops_(make_loops(options, routes)), acceptor_(loops_[0]->io), pause_(loops_[0]->io) {
    listen(options);
    accept();
  }

  /// This is separate from the constructor, so that if a thread fails to start, the destructor stops the others.
  void start() {
    for (const std::shared_ptr<EventLoop>& loop : loops_) threads_.emplace_back([&loop] { loop->run(); });
  }

  ~State() {
    asio::post(loops_[0]->io, [this] { acceptor_.close(); });
    for (const std::shared_ptr<EventLoop>& loop : loops_) asio::post(loop->io, [&loop] { loop->stop(); });
    for (std::thread& thread : threads_) thread.join();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  int port = 0;

 private:
  void listen(const ServerOptions& options) {
    error_code error;
    for (const auto& entry : tcp::resolver(loops_[0]->io).resolve(options.host, std::to_string(options.port), error)) {
      try {
        // On Windows, reusing an address would let a second server listen on the same port.
        acceptor_ = Acceptor(loops_[0]->io, entry.endpoint(), /*reuse_addr=*/!os::kIsWindows);
        port = acceptor_.local_endpoint().port();
        return;
      } catch (const boost::system::system_error& failure) {
        error = failure.code();
      }
    }
    fail(Code::kInvalidArgument, "cannot listen on port {} of {}: {}", options.port, quote(options.host),
         error.message());
  }

  void accept() {
    if (!acceptor_.is_open()) return;
    EventLoop& loop = *loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(loop.io.get_executor(), [this, &loop](error_code error, Socket socket) {
      if (error) return make_room();
      accept();
      asio::post(loop.io, [&loop, socket = std::move(socket)]() mutable {
        std::make_shared<Connection>(loop, std::move(socket))->start();
      });
    });
  }

  /// Accepting fails when descriptors or memory run out. Idle connections must not lock new ones out.
  void make_room() {
    if (!acceptor_.is_open()) return;
    for (const std::shared_ptr<EventLoop>& loop : loops_) asio::post(loop->io, [&loop] { loop->close_longest_idle(); });
    pause_.expires_after(std::chrono::milliseconds(10));
    pause_.async_wait([this](error_code) { accept(); });
  }

  using Acceptor = tcp::acceptor::rebind_executor<Executor>::other;

  std::vector<std::shared_ptr<EventLoop>> loops_;
  Acceptor acceptor_;
  Timer pause_;
  size_t accepted_ = 0;
  std::vector<std::thread> threads_;
};

HttpServer::HttpServer(const ServerOptions& options, Routes& routes)
    : state_(std::make_unique<State>(options, routes)) {
  state_->start();
}
HttpServer::~HttpServer() = default;
int HttpServer::port() const { return state_->port; }

}  // namespace temper::serve
