#include "support/os/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>

#include "support/fail.h"

namespace temper::os {
namespace {

/// Returns zero, or the number of the error.
int spawn_child(const std::filesystem::path& program, std::vector<std::string> arguments, int output, pid_t& child) {
  arguments.insert(arguments.begin(), program.string());
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (error == 0) error = posix_spawn(&child, program.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error;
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
  const auto require_started = [&](int error) {
    if (error != 0) fail(Code::kFile, "cannot start {}: {}", program.string(), std::generic_category().message(error));
  };
  std::array<int, 2> ends{};
  require_started(pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno);
  using PipeEnd = std::unique_ptr<int, decltype([](const int* end) { close(*end); })>;
  const PipeEnd reading(ends.data());
  PipeEnd writing(&ends[1]);
  pid_t child = 0;
  require_started(spawn_child(program, arguments, *writing, child));
  writing.reset();

  ChildResult result;
  const bool is_in_time = read_pipe_within(*reading, time_limit, result.output);
  if (!is_in_time) kill(child, SIGKILL);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (!is_in_time) {
    result.failure = text("did not end within {} s", time_limit.count());
  } else if (WIFSIGNALED(status)) {
    result.failure = text("was ended by signal {}", WTERMSIG(status));
  } else if (WEXITSTATUS(status) != 0) {
    result.failure = text("exited with status {}", WEXITSTATUS(status));
  }
  return result;
}

}  // namespace temper::os
