// Text on standard output and standard error.
#pragma once

#include <cstdio>
#include <string_view>

namespace temper::os {

/// Like `fwrite`, but a console shows the UTF-8 rightly whatever its code page.
void print(std::FILE* stream, std::string_view utf8);

/// Whether the stream is a terminal that obeys escape sequences. A Windows console is asked to.
bool obeys_escape_sequences(std::FILE* stream);

}  // namespace temper::os
