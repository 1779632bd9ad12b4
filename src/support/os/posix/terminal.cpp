#include "support/os/terminal.h"

#include <unistd.h>

namespace temper::os {

void print(std::FILE* stream, std::string_view utf8) { std::fwrite(utf8.data(), 1, utf8.size(), stream); }

bool obeys_escape_sequences(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

}  // namespace temper::os
