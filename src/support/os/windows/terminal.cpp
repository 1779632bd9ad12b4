#include "support/os/terminal.h"

#include <io.h>

#include "support/os/windows/win32.h"

namespace temper::os {
namespace {

HANDLE handle_of_stream(std::FILE* stream) { return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream))); }

}  // namespace

void print(std::FILE* stream, std::string_view utf8) {
  if (_fileno(stream) < 0) return;  // A program with windows has no standard streams.
  const HANDLE console = handle_of_stream(stream);
  if (DWORD mode = 0; !GetConsoleMode(console, &mode)) {
    std::fwrite(utf8.data(), 1, utf8.size(), stream);
    if (stream == stderr) std::fflush(stream);  // Windows buffers it when it is redirected.
    return;
  }
  std::fflush(stream);
  const std::wstring utf16 = to_utf16(utf8);
  DWORD count = 0;
  for (std::wstring_view rest = utf16; !rest.empty(); rest.remove_prefix(count))
    if (!WriteConsoleW(console, rest.data(), static_cast<DWORD>(rest.size()), &count, nullptr) || count == 0) return;
}

bool obeys_escape_sequences(std::FILE* stream) {
  const HANDLE console = handle_of_stream(stream);
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

}  // namespace temper::os
