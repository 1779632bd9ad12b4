#include "support/os/child_process.h"

#include <array>
#include <memory>

#include "support/fail.h"
#include "support/os/windows/win32.h"

namespace temper::os {
namespace {

using ChildHandle = std::unique_ptr<void, decltype(&CloseHandle)>;

/// As the C runtime parses it back: backslashes are doubled only before a quote.
std::wstring quoted_argument(std::wstring_view argument) {
  std::wstring quoted = L"\"";
  std::size_t backslashes = 0;
  for (const wchar_t c : argument) {
    if (c == L'"') quoted.append(backslashes + 1, L'\\');
    backslashes = c == L'\\' ? backslashes + 1 : 0;
    quoted += c;
  }
  return quoted.append(backslashes, L'\\') + L'"';
}

void read_what_is_in_pipe(HANDLE pipe, std::string& output) {
  std::array<char, 4096> buffer{};
  for (DWORD count = 0; PeekNamedPipe(pipe, nullptr, 0, nullptr, &count, nullptr) && count > 0 &&
                        ReadFile(pipe, buffer.data(), buffer.size(), &count, nullptr);)
    output.append(buffer.data(), count);
}

}  // namespace

ChildResult run_child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                      std::chrono::seconds time_limit) {
  const auto require_started = [&](BOOL has_succeeded) {
    if (has_succeeded) return;
    const std::error_code error = last_error();
    fail(Code::kFile, "cannot start {}: {}", program.string(), error.message());
  };
  std::wstring line = quoted_argument(program.native());
  for (const std::string& argument : arguments) line += L' ' + quoted_argument(to_utf16(argument));

  HANDLE pipe = nullptr;
  STARTUPINFOW startup{.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES};
  require_started(CreatePipe(&pipe, &startup.hStdOutput, nullptr, 0));
  const ChildHandle reading(pipe, CloseHandle);
  const ChildHandle writing(startup.hStdOutput, CloseHandle);
  require_started(SetHandleInformation(writing.get(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT));
  startup.hStdError = GetStdHandle(STD_ERROR_HANDLE);
  PROCESS_INFORMATION started{};
  require_started(CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, /*bInheritHandles=*/TRUE,
                                 CREATE_NO_WINDOW, nullptr, nullptr, &startup, &started));
  CloseHandle(started.hThread);
  const ChildHandle child(started.hProcess, CloseHandle);

  ChildResult result;
  const auto deadline = std::chrono::steady_clock::now() + time_limit;
  for (bool has_ended = false; !has_ended;) {
    if (std::chrono::steady_clock::now() > deadline) {
      TerminateProcess(child.get(), 1);
      result.failure = text("did not end within {} s", time_limit.count());
      return result;
    }
    has_ended = WaitForSingleObject(child.get(), /*dwMilliseconds=*/50) != WAIT_TIMEOUT;
    read_what_is_in_pipe(pipe, result.output);
  }
  if (DWORD status = 0; GetExitCodeProcess(child.get(), &status) && status != 0)
    result.failure = text("exited with status {:#x}", status);
  return result;
}

}  // namespace temper::os
