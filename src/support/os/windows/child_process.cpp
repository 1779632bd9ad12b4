#include "support/os/child_process.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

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

void require_started(const std::filesystem::path& program, BOOL has_succeeded) {
  if (has_succeeded) return;
  const std::error_code error = last_error();
  fail(Code::kFile, "cannot start {}: {}", program.string(), error.message());
}

struct ChildPipe {
  explicit ChildPipe(const std::filesystem::path& program) {
    constexpr DWORD kBufferBytes = 1 << 16;
    std::array<HANDLE, 2> ends{};
    require_started(program, CreatePipe(&ends[0], &ends[1], nullptr, kBufferBytes));
    reading.reset(ends[0]);
    writing.reset(ends[1]);
  }

  ChildHandle reading{nullptr, CloseHandle};
  ChildHandle writing{nullptr, CloseHandle};
};

/// `streams` are its standard input, output and error, or null. It inherits no other handle: one that another thread
/// meant for another child would keep that child's pipe open. Its hidden console is its own, so Ctrl-C passes it by.
ChildHandle spawn_child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                        const std::array<HANDLE, 3>& streams) {
  std::wstring line = quoted_argument(program.native());
  for (const std::string& argument : arguments) line += L' ' + quoted_argument(to_utf16(argument));

  std::array<HANDLE, 3> copies{};
  std::vector<HANDLE> inherited;
  std::vector<ChildHandle> owners;
  const HANDLE self = GetCurrentProcess();
  for (std::size_t i = 0; i < streams.size(); ++i) {
    if (streams[i] == nullptr || streams[i] == INVALID_HANDLE_VALUE ||
        !DuplicateHandle(self, streams[i], self, &copies[i], 0, /*bInheritHandle=*/TRUE, DUPLICATE_SAME_ACCESS))
      continue;
    owners.emplace_back(copies[i], CloseHandle);
    inherited.push_back(copies[i]);
  }
  SIZE_T size_bytes = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &size_bytes);
  std::vector<std::byte> storage(size_bytes);
  auto* const list = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(storage.data());
  require_started(program, InitializeProcThreadAttributeList(list, 1, 0, &size_bytes));
  const std::unique_ptr<_PROC_THREAD_ATTRIBUTE_LIST, decltype(&DeleteProcThreadAttributeList)> attributes(
      list, DeleteProcThreadAttributeList);
  require_started(program, UpdateProcThreadAttribute(list, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, inherited.data(),
                                                     inherited.size() * sizeof(HANDLE), nullptr, nullptr));
  STARTUPINFOEXW startup{.StartupInfo = {.cb = sizeof(STARTUPINFOEXW),
                                         .dwFlags = STARTF_USESTDHANDLES,
                                         .hStdInput = copies[0],
                                         .hStdOutput = copies[1],
                                         .hStdError = copies[2]},
                         .lpAttributeList = list};
  PROCESS_INFORMATION started{};
  require_started(program, CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, /*bInheritHandles=*/TRUE,
                                          CREATE_NO_WINDOW | EXTENDED_STARTUPINFO_PRESENT, nullptr, nullptr,
                                          &startup.StartupInfo, &started));
  CloseHandle(started.hThread);
  return {started.hProcess, CloseHandle};
}

/// Empty if it exited with status 0.
std::string failure_of_child(HANDLE child) {
  DWORD status = 0;
  return GetExitCodeProcess(child, &status) && status != 0 ? text("exited with status {:#x}", status) : "";
}

/// `transfer` is `ReadFile` or `WriteFile`.
template <class Transfer, class Byte>
bool transfer_all(const Transfer& transfer, std::intptr_t pipe, Byte* bytes, std::size_t size_bytes) {
  for (DWORD count = 0; size_bytes > 0; bytes += count, size_bytes -= count) {
    const auto most = static_cast<DWORD>(std::min<std::size_t>(size_bytes, 1 << 30));
    if (!transfer(reinterpret_cast<HANDLE>(pipe), bytes, most, &count, nullptr)) return false;
  }
  return true;
}

}  // namespace

ChildResult run_child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                      std::chrono::seconds time_limit) {
  const ChildPipe output(program);
  const ChildHandle child =
      spawn_child(program, arguments, {nullptr, output.writing.get(), GetStdHandle(STD_ERROR_HANDLE)});

  ChildResult result;
  const auto deadline = std::chrono::steady_clock::now() + time_limit;
  for (bool has_ended = false; !has_ended;) {
    if (std::chrono::steady_clock::now() > deadline) {
      TerminateProcess(child.get(), 1);
      result.failure = text("did not end within {} s", time_limit.count());
      return result;
    }
    has_ended = WaitForSingleObject(child.get(), /*dwMilliseconds=*/50) != WAIT_TIMEOUT;
    read_what_is_in_pipe(output.reading.get(), result.output);
  }
  result.failure = failure_of_child(child.get());
  return result;
}

WorkerProcess::WorkerProcess(const std::filesystem::path& program, const std::vector<std::string>& arguments) {
  ChildPipe input(program);
  ChildPipe output(program);
  ChildHandle child =
      spawn_child(program, arguments, {input.reading.get(), output.writing.get(), GetStdHandle(STD_ERROR_HANDLE)});
  process_ = reinterpret_cast<std::intptr_t>(child.release());
  requests_ = reinterpret_cast<std::intptr_t>(input.writing.release());
  answers_ = reinterpret_cast<std::intptr_t>(output.reading.release());
}

bool WorkerProcess::write(std::string_view bytes) const {
  return transfer_all(WriteFile, requests_, bytes.data(), bytes.size());
}

bool WorkerProcess::read(std::span<char> bytes) const {
  return transfer_all(ReadFile, answers_, bytes.data(), bytes.size());
}

std::string WorkerProcess::finish() {
  if (process_ == 0) return {};
  for (std::intptr_t* pipe : {&requests_, &answers_}) CloseHandle(reinterpret_cast<HANDLE>(std::exchange(*pipe, 0)));
  const ChildHandle child(reinterpret_cast<HANDLE>(std::exchange(process_, 0)), CloseHandle);
  WaitForSingleObject(child.get(), INFINITE);
  return failure_of_child(child.get());
}

}  // namespace temper::os
