// The page of `inspect --html`: one file that loads nothing else.
#pragma once

#include <filesystem>

#include "cli/json.h"

namespace temper::cli {

/// `data` is what `inspect --json` prints, with times.
void write_page(const std::filesystem::path& path, const Json& data);

}  // namespace temper::cli
