// Changing an input so that it still parses. A change of bytes mostly breaks the lengths of a protocol buffer or the
// grammar of a text, and then only the outermost reader is tested.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace temper::testing {

/// Changes one field of a protocol buffer, or else one token or line. `mutate_bytes` serves for what has no structure.
std::string mutate(std::string_view input, unsigned seed, const std::function<void(std::string&)>& mutate_bytes);

}  // namespace temper::testing
