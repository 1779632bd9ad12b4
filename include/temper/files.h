// Files for tools that are built on Temper. No output ever takes the place of a model or of its weights, however its
// path is spelled, and only an engine takes the place of an engine. Errors name the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "temper/tensor.h"

namespace temper {

enum class OutputKind : std::uint8_t { kEngine, kOther };

/// Throws `kFile` if the file may not be written. Ask before long work, so that a typo does not waste it.
TEMPER_API void require_writable(const std::filesystem::path& path, OutputKind kind);

/// Checks as `require_writable` does, and then atomically replaces the file with the concatenated pieces.
TEMPER_API void write_output_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

/// Counts the file as part of a model for the rest of the process, as is every file that an importer has read.
TEMPER_API void protect_model_file(const std::filesystem::path& path);

/// The name, which may be empty, and the value of an ONNX `TensorProto`, as test data sets have them.
TEMPER_API std::pair<std::string, Tensor> parse_onnx_tensor(std::string_view bytes);

}  // namespace temper
