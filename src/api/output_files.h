// Writing the files that commands and calls produce. None of them ever takes the place of a model or of its weights,
// however its path is spelled, and only an engine takes the place of an engine. Errors name the file.
#pragma once

#include <cstdint>
#include <filesystem>

#include "engine/files.h"

namespace temper {

enum class OutputKind : std::uint8_t { kEngine, kOther };

/// Throws `kFile` if the file may not be written. Commands ask before long work, so that a typo does not waste it.
void require_writable(const std::filesystem::path& path, OutputKind kind);

/// `replace_file`, after that check.
void write_engine_file(const std::filesystem::path& path, const ByteStream& content);
void write_output_file(const std::filesystem::path& path, Pieces content);

}  // namespace temper
