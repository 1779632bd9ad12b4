#include "support/os/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>
#include <utility>

#include "support/fail.h"

namespace temper::os {
namespace {

using OpenEnd = std::unique_ptr<int, decltype([](const int* end) { close(*end); })>;

void require_started(const std::filesystem::path& program, int error) {
  if (error != 0) fail(Code::kFile, "cannot start {}: {}", program.string(), std::generic_category().message(error));
}

enum class ChildRole : bool { kProgram, kWorker };

/// `channel` becomes its standard output. A worker also reads from it, and has a process group of its own.
pid_t spawn_child(const std::filesystem::path& program, std::vector<std::string> arguments, int channel,
                  ChildRole role) {
  arguments.insert(arguments.begin(), program.string());
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  int error = posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
  if (error == 0 && role == ChildRole::kWorker) {
    error = posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  }
  pid_t child = 0;
  if (error == 0) error = posix_spawn(&child, program.c_str(), &actions, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  require_started(program, error);
  return child;
}

/// Empty if it exited with status 0.
std::string await_failure(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (WIFSIGNALED(status)) return text("was ended by signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) != 0 ? text("exited with status {}", WEXITSTATUS(status)) : "";
}

/// `transfer(done)` moves some of the bytes from that offset on, as `send` and `recv` do.
template <class Transfer>
bool transfer_all(std::size_t size_bytes, const Transfer& transfer) {
  for (std::size_t done = 0; done < size_bytes;) {
    const ssize_t count = transfer(done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

/// False if the time ran out before the pipe was closed.
bool read_pipe_within(int pipe, std::chrono::seconds time_limit, std::string& output) {
  using std::chrono::steady_clock;
  std::array<char, 4096> buffer{};
  for (const auto deadline = steady_clock::now() + time_limit; steady_clock::now() < deadline;) {
    if (pollfd readable{pipe, POLLIN}; poll(&readable, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t count = ::read(pipe, buffer.data(), buffer.size());
    if (count == 0) return true;
    if (count > 0) output.append(buffer.data(), count);
  }
  return false;
}

}  // namespace

ChildResult run_child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                      std::chrono::seconds time_limit) {
  std::array<int, 2> ends{};
  require_started(program, pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno);
  const OpenEnd reading(ends.data());
  OpenEnd writing(&ends[1]);
  const pid_t child = spawn_child(program, arguments, *writing, ChildRole::kProgram);
  writing.reset();

  ChildResult result;
  const bool is_in_time = read_pipe_within(*reading, time_limit, result.output);
  if (!is_in_time) kill(child, SIGKILL);
  result.failure = await_failure(child);
  if (!is_in_time) result.failure = text("did not end within {} s", time_limit.count());
  return result;
}

// Unlike a pipe, a socket can be written without the risk of SIGPIPE, and can be ended although a fork has a copy.
WorkerProcess::WorkerProcess(const std::filesystem::path& program, const std::vector<std::string>& arguments) {
  std::array<int, 2> ends{};
  require_started(program, socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno);
  OpenEnd ours(ends.data());
  const OpenEnd theirs(&ends[1]);
  process_ = spawn_child(program, arguments, *theirs, ChildRole::kWorker);
  requests_ = answers_ = *ours.release();
}

bool WorkerProcess::write(std::string_view bytes) const {
  return transfer_all(bytes.size(), [&](std::size_t done) {
    return send(static_cast<int>(requests_), &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
  });
}

bool WorkerProcess::read(std::span<char> bytes) const {
  return transfer_all(bytes.size(), [&](std::size_t done) {
    return recv(static_cast<int>(answers_), &bytes[done], bytes.size() - done, 0);
  });
}

std::string WorkerProcess::finish() {
  if (process_ == 0) return {};
  shutdown(static_cast<int>(requests_), SHUT_RDWR);
  close(static_cast<int>(requests_));
  requests_ = answers_ = -1;
  return await_failure(static_cast<pid_t>(std::exchange(process_, 0)));
}

}  // namespace temper::os
