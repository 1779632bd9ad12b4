// Writing files, by the rules of `temper/files.h`.
#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "engine/engine_file.h"
#include "temper/files.h"

namespace temper {

/// Implements `require_writable`.
void check_output_file(const std::filesystem::path& path, OutputKind kind);
/// `replace_file`, after that check.
void replace_output_file(const std::filesystem::path& path, Pieces content);

/// Where `write_engine` may put a file. Each refers to its argument.
WriteFile engine_file_writer(const std::filesystem::path& path);
WriteFile memory_writer(std::vector<std::byte>& bytes);

}  // namespace temper
