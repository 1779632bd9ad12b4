// Text files as editors and shells save them.
#pragma once

#include <string>
#include <string_view>

namespace temper {

void append_utf8(std::string& text, unsigned code);

/// From UTF-8 or UTF-16, without the byte order mark. Windows PowerShell writes UTF-16 when its output goes to a file.
std::string to_utf8(std::string_view bytes);

}  // namespace temper
